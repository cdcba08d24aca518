package ci

import (
	"fmt"
	"testing"
	"time"
)

// Each NIC is alone in the switch, since all of them stop together.
func TestNICsComeBackInAnUpgrade(t *testing.T) {
	m := onMachine(t, plenty, plenty)
	m.Upgradable()
	local := m.local(m.Switch, "10.0.0.100")
	for n := e1000; n <= igb; n++ {
		m.add(n)
		peer, address := m.peer(n)
		local.Ping(address)
		resets := m.Get("Interface", n.String(), "link_resets")
		gap, _ := pingThrough(local, address, "0.02", func() { expectHandover(m.Switch, m.Upgrade) })
		t.Logf("%s stopped for %v", m.Get("Interface", n.String(), "status:driver_name"), gap.Round(time.Millisecond))
		if n == igb {
			m.expectBulk(local, n, peer, address)
		}
		wantColumns(t, m.Switch, "Interface", n.String(), "link_state=up", fmt.Sprint("link_resets=", resets))
		m.Vsctl("del-port", n.String())
	}
}
