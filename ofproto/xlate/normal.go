package xlate

import "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"

// normal switches the packet as a bridge does that has learnt no address.
func (x *translation) normal() { x.flood(openflow.PortNoFlood) }
