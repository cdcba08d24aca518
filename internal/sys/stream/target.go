// Package stream opens the connections that Open vSwitch's target syntax names:
// unix:, tcp: and ssl: dial out, and punix:, ptcp: and pssl: listen.
//
// A Remote owns its listener, its goroutines and every connection that it
// hands out: once Close returns, none of them is left.
package stream

import (
	"cmp"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
)

// Transport is what carries a stream.
type Transport string

// The transports, as a target spells them.
const (
	Unix Transport = "unix"
	TCP  Transport = "tcp"
	SSL  Transport = "ssl"
)

// The ports that IANA assigned.
const (
	OVSDBPort    = 6640
	OpenFlowPort = 6653
)

// Target is a parsed place to dial or to listen at.
type Target struct {
	Name      string // as the user wrote it
	Transport Transport
	Passive   bool
	Address   string // a path, or host:port
}

func (t Target) String() string { return t.Name }

// Parse reads a target. A missing port is defaultPort, and a relative path lies in dir.
func Parse(name string, defaultPort int, dir string) (Target, error) {
	scheme, rest, _ := strings.Cut(name, ":")
	transport, passive := strings.CutPrefix(scheme, "p")
	t := Target{Name: name, Transport: Transport(transport), Passive: passive}
	var err error
	switch t.Transport {
	case Unix:
		if rest == "" {
			return Target{}, fmt.Errorf("target %q names no socket; write %s:PATH", name, scheme)
		}
		if t.Address = rest; !filepath.IsAbs(rest) {
			t.Address = filepath.Join(dir, rest)
		}
	case TCP, SSL:
		if t.Address, err = parseInet(rest, passive, defaultPort); err != nil {
			return Target{}, fmt.Errorf("target %q: %w", name, err)
		}
	default:
		return Target{}, fmt.Errorf("target %q is of no known kind; write unix:PATH, tcp:HOST[:PORT], ssl:HOST[:PORT], "+
			"punix:PATH, ptcp:[PORT][:IP] or pssl:[PORT][:IP]", name)
	}
	return t, nil
}

// parseInet reads HOST[:PORT], or [PORT][:IP] for a listener.
func parseInet(text string, passive bool, defaultPort int) (string, error) {
	host, port := text, ""
	if passive {
		port, host, _ = strings.Cut(text, ":")
		host = cmp.Or(host, "0.0.0.0")
	} else if i := strings.LastIndexByte(text, ':'); i > strings.LastIndexByte(text, ']') {
		host, port = text[:i], text[i+1:]
		if strings.Contains(host, ":") && !strings.HasPrefix(host, "[") {
			return "", fmt.Errorf("%q has too many colons; put an IPv6 address in square brackets", text)
		}
	}
	if host = strings.Trim(host, "[]"); host == "" {
		return "", fmt.Errorf("no host in %q; write HOST[:PORT]", text)
	}
	port = cmp.Or(port, strconv.Itoa(defaultPort))
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("port %q is not a number from 0 to 65535", port)
	}
	return net.JoinHostPort(host, port), nil
}
