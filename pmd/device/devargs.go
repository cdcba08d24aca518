package device

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfile"
)

// devargs is DPDK's description of a device: a name, then key=value pairs.
type devargs string

func (a devargs) name() string {
	name, _, _ := strings.Cut(string(a), ",")
	return strings.TrimPrefix(strings.TrimPrefix(name, "vdev:"), "pci:")
}

// names reports whether the device is a virtual one of that driver.
func (a devargs) names(driver string) bool {
	return strings.HasPrefix(a.name(), "net_"+driver) || strings.HasPrefix(a.name(), "eth_"+driver) || strings.HasPrefix(a.name(), driver)
}

func (a devargs) values(key string) (values []string) {
	for pair := range strings.SplitSeq(string(a), ",") {
		if value, found := strings.CutPrefix(pair, key+"="); found {
			values = append(values, value)
		}
	}
	return values
}

func (a devargs) enables(key string) bool {
	values := a.values(key)
	return len(values) > 0 && strings.Trim(values[0], "0") != ""
}

// setsUpDriver reports whether there are arguments that take effect only as a device is attached. Others select a port.
func (a devargs) setsUpDriver() bool {
	return !strings.Contains(a.name(), "=") && strings.Contains(string(a.without("representor")), ",")
}

var pciAddress = regexp.MustCompile(`^(?i)([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// pciAddress returns the device's address as sysfs spells it, or "".
func (a devargs) pciAddress() string {
	switch parts := pciAddress.FindStringSubmatch(a.name()); {
	case parts == nil:
		return ""
	case parts[1] == "":
		return "0000:" + strings.ToLower(parts[0])
	}
	return strings.ToLower(a.name())
}

func (a devargs) check() error {
	switch {
	case a == "":
		return errors.New("a dpdk port needs a device; set options:dpdk-devargs to a PCI address, or to a virtual device such as net_null0")
	case strings.ContainsRune(string(a), 0):
		return errors.New("options:dpdk-devargs holds a zero byte; remove it")
	case a.names("virtio_user") && a.enables("server"):
		return errors.New("virtio_user with server=1 would stop the switch until a peer connects; remove server=1 and let the peer listen")
	}
	return nil
}

// replay describes the files that net_pcap loads into buffers, to receive them over and over.
type replay struct{ frames, longest int }

// replays returns nil for any other device.
func (a devargs) replays() (*replay, error) {
	if !a.names("pcap") || !a.enables("infinite_rx") || a.values("rx_pcap") == nil {
		return nil, nil
	}
	r := new(replay)
	for _, path := range a.values("rx_pcap") {
		if err := pcapfile.Read(path, func(frame []byte) { r.frames, r.longest = r.frames+1, max(r.longest, len(frame)) }); err != nil {
			return nil, fmt.Errorf("rx_pcap: %w", err)
		}
	}
	return r, nil
}
