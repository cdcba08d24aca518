package commands

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
)

// findTrees returns the bridge with RSTP, or with STP, that args names, or else all of them.
func (s *set) findTrees(rapid bool, args []string) ([]*bridge.Bridge, error) {
	s.RecountLinks()
	found := slices.DeleteFunc(s.SortedBridges(), func(b *bridge.Bridge) bool {
		return b.Tree() == nil || b.Tree().Rapid != rapid || len(args) > 0 && b.Name != args[0]
	})
	if len(found) == 0 && len(args) > 0 {
		return nil, fmt.Errorf("no bridge %q has %s_enable=true", args[0], map[bool]string{false: "stp", true: "rstp"}[rapid])
	}
	return found, nil
}

func (s *set) showTrees(rapid bool) func([]string) (string, error) {
	return func(args []string) (string, error) {
		found, err := s.findTrees(rapid, args)
		var text strings.Builder
		for _, b := range found {
			err = cmp.Or(err, s.ask(&text, link.Question{About: link.AboutTree, Name: b.Name}))
		}
		return text.String(), err
	}
}

type listedTree struct {
	ID, Root string
	Cost     uint32
	Ports    map[string]listedTreePort
}

type listedTreePort struct {
	Role, State            string
	Sent, Received, Errors uint64
}

func (s *set) listTrees(rapid bool) func([]string) (any, error) {
	return func(args []string) (any, error) {
		found, err := s.findTrees(rapid, args)
		listed := map[string]listedTree{}
		for _, b := range found {
			t, ports := b.TreeStatus(), map[string]listedTreePort{}
			for _, p := range b.Ports {
				if status := b.LinkStatus(p.Config.Number).Tree; status != nil {
					ports[p.Config.Name] = listedTreePort{status.Role.Text(rapid), status.State.Text(rapid), status.Sent, status.Received, status.Errors}
				}
			}
			listed[b.Name] = listedTree{t.ID.Text(rapid), t.Root.Root.Text(rapid), t.Root.Cost, ports}
		}
		return listed, err
	}
}

func (s *set) changeTopology(rapid bool) func([]string) (string, error) {
	return func(args []string) (string, error) {
		found, err := s.findTrees(rapid, args)
		for _, b := range found {
			s.Links.Orders.TopologyChanges = append(s.Links.Orders.TopologyChanges, b.Name)
		}
		s.ExchangeLinks()
		s.Sync()
		return "OK", err
	}
}
