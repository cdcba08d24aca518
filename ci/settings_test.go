package ci

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func wantColumns(t *testing.T, s *harness.Switch, table, row string, pairs ...string) {
	t.Helper()
	for _, pair := range pairs {
		column, want, _ := strings.Cut(pair, "=")
		if got := s.Get(table, row, column); got != want {
			t.Errorf("%s of %s is %q, want %q", column, row, got, want)
		}
	}
}

// wantFailed checks that a port failed, and that its error and the log hold every one of the words.
func wantFailed(t *testing.T, s *harness.Switch, port string, words ...string) {
	t.Helper()
	wantColumns(t, s, "Interface", port, "ofport=-1", "link_state=")
	for _, word := range words {
		if got := s.Get("Interface", port, "error"); !strings.Contains(got, word) {
			t.Errorf("the error of %s is %q, want it to name %q", port, got, word)
		}
		if !strings.Contains(s.Daemon.Log(), word) {
			t.Errorf("the log does not name %q", word)
		}
	}
}

func TestBadSettingsAreExplainedAndCanBeCorrected(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		setting, devargs, correction string
		words                        []string
	}{
		"unknown driver":    {devargs: "net_nonesuch0", words: []string{"net_nonesuch0", "librte-net"}},
		"bad argument":      {devargs: "net_null0,colour=red", words: []string{"net_null0", "arguments in options:dpdk-devargs"}},
		"no devargs":        {words: []string{"set options:dpdk-devargs"}},
		"malformed mask":    {"pmd-cpu-mask=zz", "net_null0,no-rx=1", "pmd-cpu-mask=1", []string{"pmd-cpu-mask", "hexadecimal"}},
		"absent core":       {"pmd-cpu-mask=1" + strings.Repeat("0", 250), "net_null0,no-rx=1", "pmd-cpu-mask=1", []string{"pmd-cpu-mask", "1000", "choose"}},
		"EAL argument":      {"dpdk-extra=--no-pci --nonesuch", "net_null0,no-rx=1", "dpdk-extra=--no-pci", []string{"nonesuch", "dpdk-extra"}},
		"EAL exits":         {"dpdk-extra=--no-pci --help", "net_null0,no-rx=1", "dpdk-extra=--no-pci", []string{"dpdk-extra"}},
		"too little memory": {"dpdk-extra=--no-pci --no-huge -m 2", "net_null0,no-rx=1", "dpdk-extra=--no-pci", []string{"memory"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t)
			if c.setting != "" {
				s.Set(c.setting)
			}
			s.AddBridge("br0")
			in, out := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
			s.AddFlows("br0", "in_port=1,actions=output:2,output:3")
			s.Vsctl("add-port", "br0", "p3", "--", "set", "Interface", "p3", "type=dpdk", fmt.Sprintf("options:dpdk-devargs=%q", c.devargs))
			wantFailed(t, s, "p3", c.words...)
			in.Send(serialFrame(0, 0))
			out.Expect(serialFrame(0, 0))

			if c.correction != "" {
				s.Set(c.correction)
			} else {
				s.Vsctl("set", "Interface", "p3", `options:dpdk-devargs="net_null0,no-rx=1"`)
			}
			wantColumns(t, s, "Interface", "p3", "ofport=3", "error=")
			wantColumns(t, s, "Open_vSwitch", ".", "dpdk_initialized=true")
			in.Send(serialFrame(0, 1))
			out.Expect(serialFrame(0, 1))
			harness.Eventually(t, "the frame to leave the corrected port", func() bool {
				_, tx := s.Counters("br0", 3)
				return tx.Packets == 1
			})
		})
	}
}

func TestMistakesAreLoggedOnceAndFailNoPort(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "pmd-cpu-maks=3")
	s.AddBridge("br0")
	s.Vsctl("set", "Interface", "br0", "cfm_mpid=1")
	s.AddPort("br0", "p1", 1, "type=patch", "options:peer=nobody", "options:colour=red")
	s.Vsctl("add-port", "br0", "p2", "--", "set", "Interface", "p2", "type=stt")
	wantFailed(t, s, "p2", "stt", "not implemented")
	s.Set("vlan-limit=2")
	s.Vsctl("set", "Bridge", "br0", "other_config:dp-desc=x", "--", "set", "Interface", "p1", "ofport_request=9", "--", "set", "Interface", "p2", "ofport_request=8")
	for _, text := range []string{"did you mean pmd-cpu-mask", "CFM is not implemented", "options:colour", "cannot open interface"} {
		if n := strings.Count(s.Daemon.Log(), text); n != 1 {
			t.Errorf("%q was logged %d times", text, n)
		}
	}
	wantColumns(t, s, "Interface", "p1", "error=", "status:problem=no patch port nobody has options:peer=p1")
	s.AddPort("br0", "nobody", 3, "type=patch", "options:peer=p1")
	wantColumns(t, s, "Interface", "p1", "status:problem=")
}

func TestAPortWaitsForItsDevice(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	out := s.AddWire("br0", "p1", 1)
	s.AddFlows("br0", "in_port=2,actions=output:1")
	s.Vsctl("add-port", "br0", "late")
	wantFailed(t, s, "late", "late")
	for n := range 2 {
		s.Veth("late", s.Host, "late-w")
		s.WaitFor("Interface", "late", "ofport", "2")
		wantColumns(t, s, "Interface", "late", "error=")
		s.Wire("late-w").Send(serialFrame(0, n))
		out.Expect(serialFrame(0, n))
		s.IP("link", "del", "late")
		s.WaitFor("Interface", "late", "ofport", "-1")
	}
}

func TestStatusColumns(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	in, out := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2, "mtu_request=1000")
	s.AddFlows("br0", "in_port=1,actions=output:2")
	in.Send(harness.UDP{Payload: make([]byte, 1200)}.Frame(), serialFrame(0, 0))
	out.Expect(serialFrame(0, 0))

	for column, want := range map[string]string{"iface_types": "dpdk, dpdkvhostuser, dpdkvhostuserclient", "datapath_types": "netdev"} {
		if got := s.Get("Open_vSwitch", ".", column); !strings.Contains(got, want) {
			t.Errorf("%s is %s", column, got)
		}
	}
	sysfs := func(file string) string { return s.Run("cat", "/sys/class/net/p1/"+file) }
	s.WaitFor("Interface", "p1", "link_state", "up")
	wantColumns(t, s, "Interface", "p1", "admin_state=up", "mtu=1500", "duplex=full", "link_speed=10000000000",
		"status:driver_name=veth", "ifindex="+sysfs("ifindex"), "mac_in_use="+sysfs("address"))
	wantColumns(t, s, "Interface", "br0", "ofport=65534", "mtu=1000")

	resets, _ := strconv.Atoi(s.Get("Interface", "p1", "link_resets"))
	s.IP("link", "set", "p1-w", "down")
	s.WaitFor("Interface", "p1", "link_state", "down")
	wantColumns(t, s, "Interface", "p1", "admin_state=up", fmt.Sprint("link_resets=", resets+1))
	s.Ofctl("mod-port", "br0", "1", "down")
	s.WaitFor("Interface", "p1", "admin_state", "down")

	s.WaitFor("Interface", "p2", "statistics:tx_packets", "1")
	wantColumns(t, s, "Interface", "p2", "statistics:tx_bytes=60", "statistics:tx_dropped=1", "statistics:drop_over_mtu=1", "statistics:rx_crc_err=0")
	s.Vsctl("del-port", "p2")
	wantColumns(t, s, "Interface", "br0", "mtu=1500")
}

func TestABridgeTakesItsAddress(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	want := func(mac string) {
		t.Helper()
		wantColumns(t, s, "Bridge", "br0", "datapath_id=0000"+strings.ReplaceAll(mac, ":", ""))
		if got := s.Run("cat", "/sys/class/net/br0/address"); got != mac {
			t.Errorf("the bridge's device has %s, want %s", got, mac)
		}
	}
	own := s.Get("Interface", "br0", "mac_in_use")
	s.AddWire("br0", "random", 1)
	want(own)
	s.AddPort("br0", "nic1", 2, "type=dummy", `mac="00:00:5e:00:53:07"`)
	s.AddPort("br0", "nic2", 3, "type=dummy", `mac="00:00:5e:00:53:09"`)
	want("00:00:5e:00:53:07")
	s.Vsctl("del-port", "nic1")
	want("00:00:5e:00:53:09")
	s.Vsctl("set", "Bridge", "br0", `other_config:hwaddr="02:00:00:00:00:42"`)
	want("02:00:00:00:00:42")
}

func TestRequestedPortNumbers(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "datapath_type=dummy")
	want := func(ports string) {
		t.Helper()
		got := regexp.MustCompile(`\d+\(\w+\)`).FindAllString(s.Ofctl("dump-ports-desc", "br0"), -1)
		if strings.Join(got, " ") != ports {
			t.Errorf("the ports are %q, want %s", got, ports)
		}
	}
	s.Vsctl("add-port", "br0", "a", "--", "set", "Interface", "a", "type=dummy")
	s.AddPort("br0", "b", 1, "type=dummy")
	s.AddPort("br0", "c", 1, "type=dummy")
	want("1(b) 2(a) 3(c)")
	s.Vsctl("del-port", "b")
	want("1(c) 2(a)")
	s.Vsctl("set", "Interface", "a", "ofport_request=7")
	warnings := strings.Count(s.Daemon.Log(), "|WARN|")
	s.Vsctl("set", "Interface", "a", "ofport_request=1", "--", "set", "Interface", "c", "ofport_request=7")
	if now := strings.Count(s.Daemon.Log(), "|WARN|"); warnings != 2 || now != 2 {
		t.Errorf("%d warnings, and %d after a swap; want one for the eviction, one for the clash, and no more", warnings, now)
	}
	want("1(a) 7(c)")
	s.Vsctl("set", "Interface", "c", "ofport_request=1")
	want("1(a) 7(c)")
	s.Vsctl("clear", "Interface", "a", "ofport_request")
	wantColumns(t, s, "Interface", "c", "ofport=1")
	wantColumns(t, s, "Interface", "a", "ofport=4")
}

func TestPolicersHoldTheirBursts(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "datapath_type=dummy")
	s.AddPort("br0", "p1", 1, "type=dummy", "ingress_policing_rate=1", "ingress_policing_burst=400") // 50,000 bytes
	s.AddPort("br0", "p2", 2, "type=dummy")
	s.AddPort("br0", "p3", 3, "type=dummy")
	s.Vsctl("set", "Port", "p3", "qos=@q", "--", "--id=@q", "create", "QoS", "type=egress-policer", "other_config:cir=1", "other_config:cbs=30000")
	s.AddFlows("br0", "in_port=1,actions=output:2,output:3")
	s.Vsctl("set", "Interface", "p1", "mtu_request=10000", "--", "set", "Interface", "p2", "mtu_request=10000", "--", "set", "Interface", "p3", "mtu_request=10000")
	want := func(second, third int) {
		t.Helper()
		for range 10 {
			s.Appctl("netdev-dummy/receive", "p1", "udp,udp_dst=9", "--len", "9000")
		}
		_, tx2 := s.Counters("br0", 2)
		_, tx3 := s.Counters("br0", 3)
		if tx2.Packets != second || tx3.Packets != third {
			t.Errorf("the ports sent %+v and %+v, want %d and %d packets", tx2, tx3, second, third)
		}
	}
	want(5, 3)
	s.Vsctl("set", "Interface", "p1", "ingress_policing_rate=0", "--", "clear", "Port", "p3", "qos")
	want(15, 13)
}

func TestCommandsShowPortsAndPMDs(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "pmd-cpu-mask=1")
	s.AddBridge("br0", "datapath_type=dummy")
	in, out := s.AddTap("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddPort("br0", "p3", 3, "type=dummy")
	s.AddFlows("br0", "actions=output:2")
	for n := range 3 {
		in.Send(serialFrame(0, n))
		out.Expect(serialFrame(0, n))
	}
	s.Appctl("netdev-dummy/receive", "p3", "in_port(1),eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02),eth_type(0x0800),"+
		"ipv4(src=10.0.0.1,dst=10.0.0.2,proto=17,tos=0,ttl=64,frag=no),udp(src=1000,dst=2000)", "--len", "60")
	out.Expect(harness.UDP{Payload: []byte("\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f\x10\x11")}.Frame())
	for _, c := range [][2]string{
		{"dpctl/show -s", `(?s)^netdev@ovs-netdev:\n  lookups: hit:2 missed:2 lost:0\n  flows: \d\n.*port \d+: p2\n    RX packets:0 .*TX packets:4 `},
		{"dpif/show", `  br0:\n    br0 65534/\d+: \(internal\)\n    p1 1/\d+: \(dpdk: dpdk-devargs=net_tap`},
		{"dpif-netdev/pmd-rxq-rebalance", `assigned anew`},
		{"dpif-netdev/pmd-rxq-show", `core_id 0:\n  isolated : false\n  port: p1 +queue-id:  0 \(enabled\) +pmd usage: +\d+ %`},
		{"dpif-netdev/pmd-stats-show -pmd 0", `core_id 0:\n  packets received: 3\n`},
		{"dpif-netdev/pmd-stats-clear", `^$`},
		{"dpif-netdev/pmd-stats-show", `(?s)core_id 0:\n  packets received: 0\n.*main thread:\n  packets received: 0\n`},
	} {
		if got := s.Appctl(strings.Fields(c[0])...); !regexp.MustCompile(c[1]).MatchString(got) {
			t.Errorf("%s printed:\n%s\nwant %s", c[0], got, c[1])
		}
	}
}
