package ci

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// ovnCluster is stock OVN over two chassis, one on dpdkswitchd and one on Open
// vSwitch. Logical switches ls1 and ls2 hang on one router, whose gateway to the
// outside is on dpdkswitchd.
type ovnCluster struct {
	central     *harness.Host
	ours, stock *harness.Switch
	outside     *harness.Host      // 203.0.113.9
	controllers []*harness.Process // on ours, and on the stock switch
}

func (c *ovnCluster) nbctl(command string, more ...string) {
	c.central.T.Helper()
	argv := append([]string{"ovn-nbctl", "--timeout=40", "--db=unix:" + c.central.Path("nb.sock")}, strings.Fields(command)...)
	c.central.Run(append(argv, more...)...)
}

func startOVN(t *testing.T) *ovnCluster {
	return startOVNBeside(t, harness.StartOVS(t), func(s *harness.Switch, address string) {
		s.Run("ethtool", "-K", "underlay", "tx", "off") // Open vSwitch takes only finished frames
		s.AddBridge("br-phy", "fail_mode=standalone")
		s.AddPort("br-phy", "underlay", 1)
		s.AddAddress("br-phy", address)
	})
}

// startOVNBeside has plumb give each chassis its address, on or above the veth "underlay".
func startOVNBeside(t *testing.T, other *harness.Switch, plumb func(s *harness.Switch, address string)) *ovnCluster {
	c := &ovnCluster{central: harness.NewHost(t), ours: harness.Start(t), stock: other, outside: harness.NewHost(t)}
	for _, db := range []string{"nb", "sb"} {
		c.central.Run("ovsdb-tool", "create", db+".db", "/usr/share/ovn/ovn-"+db+".ovsschema")
		c.central.WaitForSocket(c.central.Start("ovsdb-server", c.central.Path(db+".db"), "--remote=punix:"+c.central.Path(db+".sock")), db+".sock")
	}
	southbound := "unix:" + c.central.Path("sb.sock")
	c.central.Start("ovn-northd", "--ovnnb-db=unix:"+c.central.Path("nb.sock"), "--ovnsb-db="+southbound)

	c.ours.Veth("underlay", c.stock.Host, "underlay")
	for n, s := range []*harness.Switch{c.ours, c.stock} {
		plumb(s, fmt.Sprintf("192.0.2.%d/24", n+1))
		s.Vsctl("set", "Open_vSwitch", ".", "external_ids:system-id="+[]string{"ours", "stock"}[n], "external_ids:ovn-remote="+southbound,
			"external_ids:ovn-encap-type=geneve", fmt.Sprintf("external_ids:ovn-encap-ip=192.0.2.%d", n+1),
			"external_ids:ovn-bridge-datapath-type=netdev", "external_ids:ovn-bridge-mappings=physnet:br-ex")
		s.AddBridge("br-ex", "fail_mode=standalone")
		c.controllers = append(c.controllers, s.Start("ovn-controller", "unix:"+s.Path("db.sock")))
	}
	c.ours.Veth("uplink", c.outside, "eth0")
	c.ours.AddPort("br-ex", "uplink", 1)
	c.outside.AddAddress("eth0", "203.0.113.9/24")

	c.nbctl("lr-add router")
	for n, name := range []string{"public", "ls1", "ls2"} {
		networks := fmt.Sprintf("10.0.%d.1/24 fd00:%[1]d::1/64", n)
		if name == "public" {
			networks = "203.0.113.1/24"
		}
		c.nbctl(fmt.Sprintf("ls-add %s -- lrp-add router to-%[1]s 02:00:00:00:0%d:01 %s -- lsp-add %[1]s %[1]s-up"+
			" -- set Logical_Switch_Port %[1]s-up type=router addresses=router options:router-port=to-%[1]s", name, n, networks))
	}
	c.nbctl("lsp-add public wan -- set Logical_Switch_Port wan type=localnet addresses=unknown options:network_name=physnet" +
		" -- lrp-set-gateway-chassis to-public ours 20 -- lrp-set-gateway-chassis to-public stock 10" +
		" -- lr-nat-add router snat 203.0.113.1 10.0.0.0/16")
	return c
}

// addGuest plugs a host into ls1 or ls2 as 10.0.NET.N and fd00:NET::N, greeting on port 80.
func (c *ovnCluster) addGuest(s *harness.Switch, network, n int) *harness.Host {
	h, name, mac := harness.NewHost(s.T), fmt.Sprint("vm", n), fmt.Sprintf("02:00:00:00:0%d:%d", network, n)
	ipv4, ipv6 := fmt.Sprintf("10.0.%d.%d", network, n), fmt.Sprintf("fd00:%d::%d", network, n)
	s.Veth(name, h, "eth0")
	if s == c.stock {
		h.Run("ethtool", "-K", "eth0", "tx", "off")
	}
	h.IP("link", "set", "eth0", "address", mac, "mtu", "1400")
	h.AddAddress("eth0", ipv4+"/24")
	h.AddAddress("eth0", ipv6+"/64")
	h.IP("route", "add", "default", "via", fmt.Sprintf("10.0.%d.1", network))
	h.IP("route", "add", "default", "via", fmt.Sprintf("fd00:%d::1", network))
	c.nbctl(fmt.Sprintf("lsp-add ls%d %s -- lsp-set-addresses %[2]s", network, name), mac+" "+ipv4+" "+ipv6)
	s.Vsctl("wait-until", "Bridge", "br-int")
	s.Vsctl("add-port", "br-int", name, "--", "set", "Interface", name, "external_ids:iface-id="+name)
	c.nbctl("wait-until Logical_Switch_Port " + name + " up=true")
	serveGreeting(h, name, 80)
	return h
}

func TestOVNRunsOnPlainInterfaces(t *testing.T) {
	t.Parallel()
	c := startOVNBeside(t, harness.Start(t), func(s *harness.Switch, address string) { s.AddAddress("underlay", address) })
	near, far := c.addGuest(c.ours, 1, 11), c.addGuest(c.stock, 2, 14)
	far.Run("ethtool", "-K", "eth0", "tx", "on")
	serveGreeting(c.outside, "outside", 80)
	c.nbctl("--wait=hv acl-add ls2 to-lport 200 ip allow-related")
	c.ours.WaitFor("Interface", "ovn-stock-0", "bfd_status:state", "up")
	c.stock.WaitFor("Interface", "ovn-ours-0", "bfd_status:state", "up")
	near.Ping("10.0.2.14")
	far.Ping("fd00:1::11")
	far.Ping("203.0.113.9")
	expectGreeting(near, "[fd00:2::14]:80", 1<<20, "vm14 fd00:1::11")
	expectGreeting(far, "203.0.113.9:80", 1<<20, "outside 203.0.113.1")
	expectDatagramEcho(near, "10.0.2.14:80", 4000)
	far.Start("iperf3", "--server", "--forceflush").WaitForLog("listening")
	near.Run("iperf3", "--client=10.0.2.14", "--bytes=8M", "--bidir")
}

func TestOVNRunsBesideOpenVSwitch(t *testing.T) {
	t.Parallel()
	c := startOVN(t)
	near, far := c.addGuest(c.ours, 1, 11), c.addGuest(c.stock, 1, 12)
	c.addGuest(c.ours, 2, 13)
	c.addGuest(c.stock, 2, 14)
	serveGreeting(c.outside, "outside", 80)
	serveGreeting(near, "vm11", 81)
	c.nbctl("lb-add web 10.0.9.9:8080 10.0.2.13:80,10.0.2.14:80 tcp -- ls-lb-add ls1 web -- lr-nat-add router dnat_and_snat 203.0.113.14 10.0.2.14")
	c.nbctl("--wait=hv sync")
	c.ours.WaitFor("Interface", "ovn-stock-0", "bfd_status:state", "up")
	c.stock.WaitFor("Interface", "ovn-ours-0", "bfd_status:state", "up")
	for _, address := range []string{"10.0.1.12", "10.0.1.1", "10.0.2.13", "10.0.2.14", "fd00:2::14", "203.0.113.9"} {
		near.Ping(address)
	}
	far.Ping("203.0.113.9")

	const large = 1 << 20
	expectGreeting(near, "10.0.1.12:80", large, "vm12 10.0.1.11")
	expectGreeting(far, "[fd00:2::13]:80", large, "vm13 fd00:1::12")
	expectGreeting(far, "203.0.113.9:80", large, "outside 203.0.113.1")
	expectGreeting(c.outside, "203.0.113.14:80", 1000, "vm14 203.0.113.9")
	expectDatagramEcho(near, "10.0.2.14:80", 4000)
	backends := map[string]bool{}
	harness.Eventually(t, "both backends of the load balancer", func() bool {
		backends[greetingFrom(near, "10.0.9.9:8080", 100)] = true
		return backends["vm13 10.0.1.11"] && backends["vm14 10.0.1.11"]
	})
	harness.Eventually(t, "the router to report an expired TTL", func() bool {
		out, _ := near.Try("ping", "-nc1", "-W1", "-t1", "10.0.2.14")
		return strings.Contains(out, "From 10.0.1.1 ")
	})

	for _, acl := range [][]string{
		{"100", `outport=="vm11" && ip4`, "drop"},
		{"200", `outport=="vm11" && ip4.src=={10.0.1.12,10.0.2.13} && tcp.dst=={80,443}`, "allow-related"},
		{"200", `outport=="vm11" && ip4 && tcp.dst==82`, "reject"},
	} {
		c.nbctl("--wait=hv acl-add ls1 to-lport", acl...)
	}
	expectGreeting(far, "10.0.1.11:80", large, "vm11 10.0.1.12")
	expectGreeting(near, "10.0.2.14:80", 1000, "vm14 10.0.1.11")
	expectDatagramEcho(near, "10.0.1.12:80", 4000)
	if _, err := dialFrom(far, "tcp", "10.0.1.11:81", 500*time.Millisecond); !os.IsTimeout(err) {
		t.Errorf("a dropped connection gives %v", err)
	}
	if _, err := dialFrom(far, "tcp", "10.0.1.11:82", harness.Patience); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a rejected connection gives %v", err)
	}
	trace := func(flow string) string {
		return c.ours.Appctl("ofproto/trace", "--brief", "br-int", "in_port=vm11,dl_src=02:00:00:00:01:11,dl_dst=02:00:00:00:01:01,nw_ttl=64,"+flow)
	}
	expectText(t, trace("tcp,nw_src=10.0.1.11,nw_dst=203.0.113.9,tp_src=7,tp_dst=80"), "Verdict: sent to uplink", "nw_src=203.0.113.1,")
	if connections := c.ours.Appctl("dpctl/dump-conntrack"); !strings.Contains(connections, "reply=(src=203.0.113.9,dst=203.0.113.1,") {
		t.Errorf("the gateway has no translated connection:\n%s", connections)
	}
}
