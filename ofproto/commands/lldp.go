package commands

import (
	"fmt"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lldp"
)

func hasLLDP(p *bridge.Port) bool { return p.Config.LLDP != nil }

func (s *set) listLLDP(args []string) (any, error) {
	ports, err := s.findSpeakers("lldp", hasLLDP, args)
	listed := map[string][]lldp.Neighbor{}
	for _, p := range ports {
		listed[p.Config.Name] = append([]lldp.Neighbor{}, p.Heard.Neighbors...)
	}
	return listed, err
}

func (s *set) showLLDP(args []string) (string, error) {
	ports, err := s.findSpeakers("lldp", hasLLDP, args)
	var text strings.Builder
	for _, p := range ports {
		for _, n := range p.Heard.Neighbors {
			fmt.Fprintf(&text, "Interface: %s\n", logging.Printable(p.Config.Name))
			for _, line := range [][2]string{
				{"Chassis ID", n.Chassis}, {"SysName", n.SystemName}, {"SysDescr", n.SystemDescription}, {"MgmtIP", strings.Join(n.Addresses, ", ")},
				{"PortID", n.Port}, {"PortDescr", n.PortDescription}, {"TTL", fmt.Sprint(n.TTL)},
			} {
				if line[1] != "" {
					fmt.Fprintf(&text, "  %-12s%s\n", line[0]+":", logging.Printable(line[1]))
				}
			}
		}
	}
	return text.String(), err
}
