package ci

import (
	"net"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// fenced is a switch that drops everything, and whose stack has an address on the device of port p1.
type fenced struct {
	*harness.Switch
	guest  *harness.Wire
	socket *net.UDPConn
}

const fencedMAC = "02:00:00:00:00:02"

func newFenced(t *testing.T) fenced {
	t.Parallel()
	f := fenced{Switch: harness.Start(t)}
	f.AddBridge("br0")
	f.AddFlows("br0", "actions=drop")
	f.Veth("p1", f.Host, "p1-w")
	f.IP("link", "set", "p1", "address", fencedMAC)
	f.AddAddress("p1", "10.0.0.2/24")
	f.IP("neighbour", "add", "10.0.0.1", "lladdr", "02:00:00:00:00:01", "dev", "p1")
	f.Do(func() (err error) { f.socket, err = net.ListenUDP("udp4", &net.UDPAddr{Port: 2000}); return err })
	t.Cleanup(func() { f.socket.Close() })
	f.guest = f.Wire("p1-w")
	return f
}

// exchange has guest and stack each send the other a word. A veth delivers it, or not, before the call returns.
func (f fenced) exchange(word string) {
	f.guest.Send(harness.UDP{Payload: []byte(word)}.Frame())
	_, _ = f.socket.WriteToUDP([]byte(word), &net.UDPAddr{IP: net.IP{10, 0, 0, 1}, Port: 1000}) // it may be refused
}

// expectFirstWord checks that the word passes both ways, and that none has before.
func (f fenced) expectFirstWord(word string) {
	f.T.Helper()
	f.exchange(word)
	if frame := f.guest.Receive(); !strings.HasSuffix(string(frame), word) {
		f.T.Errorf("the guest got %q", frame)
	}
	heard := make([]byte, 100)
	if n, err := f.socket.Read(heard); string(heard[:max(n, 0)]) != word {
		f.T.Errorf("the stack got %q (%v)", heard, err)
	}
}

func (f fenced) tc() string {
	return f.Run("tc", "qdisc", "show", "dev", "p1") + f.Run("tc", "filter", "show", "dev", "p1", "ingress") + f.Run("tc", "filter", "show", "dev", "p1", "egress")
}

// state is all that a port may change, but for what ends a moment after it.
func (f fenced) state() string {
	return f.tc() + f.IP("link", "show", "p1") + f.Run("ethtool", "-k", "p1") + f.Run("ethtool", "-k", "p1-w")
}

func TestASystemPortBelongsToTheSwitchAlone(t *testing.T) { belongsToTheSwitchAlone(t, "system") }
func TestAnAFXDPPortBelongsToTheSwitchAlone(t *testing.T) { belongsToTheSwitchAlone(t, "afxdp") }

func belongsToTheSwitchAlone(t *testing.T, kind string) {
	t.Parallel()
	for name, remove := range map[string]func(fenced){
		"del-port":      func(f fenced) { f.Vsctl("del-port", "p1") },
		"exit, cleanup": func(f fenced) { f.Appctl("exit", "--cleanup"); _ = f.Daemon.Wait() },
		"while stopped": func(f fenced) {
			_ = f.Daemon.Stop()
			f.exchange("stopped")
			f.Run("rm", "conf.db")
			f.Launch()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFenced(t)
			harness.Eventually(t, "the link", func() bool { return strings.Contains(f.state(), "state UP") })
			before := f.state()
			f.AddPort("br0", "p1", 1, "type="+kind)
			f.exchange("running")
			f.Daemon.Kill()
			f.exchange("no control")
			killForwarder(f.Switch)
			f.exchange("no forwarder")
			f.Launch()
			wantColumns(t, f.Switch, "Interface", "p1", "error=")
			f.exchange("restarted")
			remove(f)
			f.expectFirstWord("removed")
			if after := f.state(); after != before {
				t.Errorf("the device had\n%s\nand now has\n%s", before, after)
			}
		})
	}
}

func TestAFenceSparesOtherFiltersAndMendsItself(t *testing.T) {
	f := newFenced(t)
	f.Run("tc", "qdisc", "add", "dev", "p1", "clsact")
	f.Run("tc", "filter", "add", "dev", "p1", "ingress", "prio", "1", "protocol", "arp", "u32", "match", "u32", "0", "0")
	before := f.tc()
	f.AddPort("br0", "p1", 1)
	wantColumns(t, f.Switch, "Interface", "p1", "status:host_can_send=", "status:peer_ifindex="+f.Run("cat", "/sys/class/net/p1-w/ifindex"))
	f.exchange("beside a filter")
	f.Vsctl("del-port", "p1")
	if after := f.tc(); after != before {
		t.Errorf("the device had\n%s\nand now has\n%s", before, after)
	}

	f.AddPort("br0", "p1", 1)
	f.Run("tc", "qdisc", "del", "dev", "p1", "clsact")
	harness.Eventually(t, "the fence to be back", func() bool { return strings.Contains(f.tc(), "dpdkswitchd") })
	f.exchange("mended")
	f.Vsctl("del-port", "p1")
	f.expectFirstWord("removed")
}
