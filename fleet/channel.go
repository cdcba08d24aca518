package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	ofclient "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// channel connects to a bridge: beside a database's Unix socket through its
// management socket, and otherwise through a controller that listens.
func (s *session) channel(ctx context.Context, bridge *ovsdb.Row) (*ofclient.Conn, error) {
	name := nameOf(bridge)
	if c, ok := s.channels[name]; ok {
		return c, nil
	}
	targets, first := s.openFlowTargets(bridge)
	for _, target := range targets {
		c, err := s.dialBridge(ctx, bridge, target)
		if err == nil {
			s.channels[name] = c
			return c, nil
		}
		first = cmp.Or(first, fmt.Errorf("bridge %q: %w", name, err))
	}
	return nil, first
}

func (s *session) dialBridge(ctx context.Context, bridge *ovsdb.Row, target string) (*ofclient.Conn, error) {
	c, err := ofclient.Dial(ctx, target, s.Keys)
	if err != nil {
		return nil, err
	}
	if s.Database.Transport != stream.Unix {
		err = s.identify(ctx, c, bridge, target)
	}
	if err == nil && s.own {
		err = c.Keep10(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// identify makes sure of who answers. Only one bridge gets a port that several ask for, and a port may be forwarded to another host.
func (s *session) identify(ctx context.Context, c *ofclient.Conn, bridge *ovsdb.Row, target string) error {
	var id string
	if err := ofclient.Request(ctx, c, &openflow.FeaturesRequest{}, func(r *openflow.FeaturesReply) { id = fmt.Sprintf("%016x", r.DatapathID) }); err != nil {
		return err
	}
	for _, other := range s.bridges() {
		if others, _ := s.openFlowTargets(other); other.UUID() != bridge.UUID() && other.Text("datapath_id") == id && slices.Contains(others, target) {
			return errSharedListener(target, nameOf(other))
		}
	}
	if id != bridge.Text("datapath_id") {
		return fmt.Errorf("what answers at %s has the datapath ID %s, so it is another bridge; give this one a port of its own to listen on", target, id)
	}
	return nil
}

func errSharedListener(target, other string) error {
	return fmt.Errorf("bridge %q listens at %s too, and only one can; give each a port of its own", other, target)
}

// openFlowTargets returns at least one, or an error.
func (s *session) openFlowTargets(bridge *ovsdb.Row) ([]string, error) {
	var controllers []string
	for _, controller := range s.children(bridge, manifest.ControllerTable) {
		controllers = append(controllers, nameOf(controller))
	}
	return s.waysIn(nameOf(bridge), controllers)
}

func (s *session) reaches(bridge *ovsdb.Row) bool {
	_, err := s.openFlowTargets(bridge)
	return bridge != nil && err == nil
}

func (s *Switch) waysIn(bridge string, controllers []string) (targets []string, err error) {
	if s.Database.Transport == stream.Unix {
		return []string{"unix:" + filepath.Join(s.RunDir(), bridge+".mgmt")}, nil
	}
	host, _, _ := net.SplitHostPort(s.Database.Address)
	for _, controller := range controllers {
		if t, err := stream.Parse(controller, stream.OpenFlowPort, ""); err == nil && t.Passive && t.Transport == s.Database.Transport {
			_, port, _ := net.SplitHostPort(t.Address)
			targets = append(targets, string(t.Transport)+":"+net.JoinHostPort(host, port))
		}
	}
	if len(targets) == 0 {
		return nil, fmt.Errorf("bridge %q cannot be reached over OpenFlow; give it a controller that listens, such as p%s:%d",
			bridge, s.Database.Transport, stream.OpenFlowPort)
	}
	return targets, nil
}

var errOldProtocols = errors.New("the bridge's protocols column must allow OpenFlow13, OpenFlow14 or OpenFlow15")

// versionOf returns the version that a bridge would speak with this client.
func versionOf(protocols []string) (openflow.Version, error) {
	for v := openflow.V15; v >= openflow.V13; v-- {
		if len(protocols) == 0 || slices.Contains(protocols, v.String()) {
			return v, nil
		}
	}
	return 0, errOldProtocols
}
