package ci

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// No frame of a lane meets the connections of keptZone, so none that was lost could begin again.
const keptZone = "zone=9"

func (c *chaos) prepareConnections() {
	c.Vsctl("--id=@d", "create", "Datapath", "datapath_version=0", "--", "set", "Open_vSwitch", ".", "datapaths:netdev=@d")
	c.Vsctl("add-zone-tp", "netdev", keptZone, "udp_first=1000000")
}

func (c *chaos) listConnections() []string {
	return slices.Sorted(strings.FieldsSeq(c.Appctl("dpctl/dump-conntrack", keptZone)))
}

// addConnection commits one more, with a mark and a random translation.
func (c *chaos) addConnection() {
	n := len(c.connections) + 1
	c.Ofctl("packet-out", "br0", fmt.Sprintf("in_port=controller packet=%x actions=ct(commit,%s,nat(src=192.0.2.1:1024-65535,random),exec(set_field:%d->ct_mark)),LOCAL",
		harness.UDP{SrcPort: n}.Frame(), keptZone, n))
	if c.connections = c.listConnections(); len(c.connections) != n {
		c.T.Fatalf("connection %d made the list:\n%s", n, strings.Join(c.connections, "\n"))
	}
}

func (c *chaos) checkConnections(after string) {
	if now := c.listConnections(); !slices.Equal(now, c.connections) {
		c.T.Errorf("after %s, the connections that were\n%s\nare\n%s", after, strings.Join(c.connections, "\n"), strings.Join(now, "\n"))
	}
}
