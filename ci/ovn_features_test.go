package ci

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// since reports whether the installed OVN is of a release such as "24.09", or later.
func (c *ovnCluster) since(release string) bool {
	return regexp.MustCompile(`\d\d\.\d\d`).FindString(c.central.Run("ovn-nbctl", "--version")) >= release
}

func (c *ovnCluster) expectDropped(from *harness.Host, address string) {
	c.central.T.Helper()
	if _, err := dialFrom(from, "tcp", address, 300*time.Millisecond); !os.IsTimeout(err) {
		c.central.T.Errorf("a connection to %s, which should be dropped, gives %v", address, err)
	}
}

// The parts that the installed OVN lacks are skipped. "make check-releases" runs them all.
func TestOVNUsesEveryFeature(t *testing.T) {
	t.Parallel()
	c := startOVN(t)
	server, client := c.addGuest(c.ours, 1, 11), c.addGuest(c.ours, 1, 12)
	for port := 81; port <= 83; port++ {
		serveGreeting(server, "vm11", port)
	}
	c.nbctl("acl-add ls1 to-lport 100", `outport=="vm11" && ip4`, "drop")
	c.nbctl("--wait=hv acl-add ls1 to-lport 200", `outport=="vm11" && ip4 && tcp.dst==80`, "allow-related")
	for _, part := range []struct {
		name, since string
		run         func(c *ovnCluster, server, client *harness.Host)
	}{
		{"sampling", "23.03", checkOVNSampling}, {"persist-established", "25.03", checkOVNPersistence},
		{"zone limits", "24.09", checkOVNZoneLimits}, {"mirrors", "23.03", checkOVNMirrors},
	} {
		if c.since(part.since) {
			t.Log(part.name)
			part.run(c, server, client)
		}
	}

	features := regexp.MustCompile(`OVS Feature: \w+, state: .*`)
	for _, feature := range features.FindAllString(c.controllers[1].Log(), -1) {
		if !strings.Contains(c.controllers[0].Log(), feature) {
			t.Errorf("only Open vSwitch has %s", feature)
		}
	}
	if log := c.ours.Daemon.Log(); strings.Contains(log, "refused") {
		t.Errorf("something of OVN's was refused: %s", regexp.MustCompile(`.*refused.*`).FindAllString(log, 5))
	}
}

func checkOVNSampling(c *ovnCluster, _, client *harness.Host) {
	const dropApp, newApp, establishedApp, newPoint, establishedPoint = 7, 8, 9, 1001, 1002
	t, collector := c.central.T, startCollector(c.ours.Host, "nfcapd", 4739)
	addCollectorSet(c.ours, "br-int", 1, collector.target())
	c.nbctl(fmt.Sprint("--wait=hv set NB_Global . options:debug_drop_collector_set=1 options:debug_drop_domain_id=", dropApp))
	// An old ovn-controller overlooks a collector set that appears while it recomputes, until the next one does.
	harness.Eventually(t, "ovn-controller to notice the collector set", func() bool {
		if regexp.MustCompile(`priority=1100,.*sample\(`).MatchString(c.ours.Ofctl("-O", "OpenFlow15", "dump-flows", "br-int")) {
			return true
		}
		stopSampling(c.ours, "br-int")
		addCollectorSet(c.ours, "br-int", 1, collector.target())
		c.nbctl("--wait=hv sync")
		return false
	})
	want := map[string]func(collected) bool{"a drop": func(f collected) bool { return f.DstPort == 81 && f.Domain>>24 == dropApp }}
	if c.since("24.09") {
		c.nbctl(fmt.Sprintf("--wait=hv -- create Sampling_App type=acl-new id=%d -- create Sampling_App type=acl-est id=%d"+
			" -- --id=@c create Sample_Collector id=1 probability=65535 set_id=1"+
			" -- --id=@n create Sample collectors=@c metadata=%d -- --id=@e create Sample collectors=@c metadata=%d"+
			" -- --sample-new=@n --sample-est=@e acl-add ls1 to-lport 300", newApp, establishedApp, newPoint, establishedPoint),
			`outport=="vm11" && ip4 && tcp.dst==80`, "allow-related")
		want["a new connection"] = func(f collected) bool { return f.DstPort == 80 && f.Domain>>24 == newApp && f.Point == newPoint }
		want["an established one"] = func(f collected) bool { return f.Domain>>24 == establishedApp && f.Point == establishedPoint }
	}
	c.expectDropped(client, "10.0.1.11:81")
	expectGreeting(client, "10.0.1.11:80", 1000, "vm11 10.0.1.12")
	harness.Eventually(t, "samples of IPv4", func() bool { return !strings.Contains(c.ours.Ofctl("dump-ipfix-flow", "br-int"), "ipv4 ok=0,") })
	stopSampling(c.ours, "br-int")
	flows := collector.flows()
	for what, is := range want {
		if packets, _ := totalOf(flows, is); packets == 0 {
			t.Errorf("no sample of %s among %+v", what, flows)
		}
	}
	c.expectDropped(client, "10.0.1.11:81")
}

// A connection outlasts a change to its ACL's match, and ends with the ACL.
func checkOVNPersistence(c *ovnCluster, _, client *harness.Host) {
	t := c.central.T
	c.nbctl("--wait=hv -- --id=@a create ACL name=lasting priority=200 direction=to-lport action=allow-related options:persist-established=true",
		`match="outport==\"vm11\" && ip4 && tcp.dst==82"`, "--", "add", "Logical_Switch", "ls1", "acls", "@a")
	conn, err := dialFrom(client, "tcp", "10.0.1.11:82", harness.Patience)
	if err == nil {
		_, err = bufio.NewReader(conn).ReadString('\n')
	}
	if err != nil {
		t.Fatal(err)
	}
	echoes := func(patience time.Duration) bool {
		if _, err = conn.Write([]byte{1}); err == nil {
			err = conn.SetReadDeadline(time.Now().Add(patience))
		}
		if err == nil {
			_, err = io.ReadFull(conn, make([]byte, 1))
		}
		return err == nil
	}
	c.nbctl("--wait=hv set ACL lasting", `match="outport==\"vm11\" && ip4 && tcp.dst==8200"`)
	if c.expectDropped(client, "10.0.1.11:82"); !echoes(harness.Patience) {
		t.Fatal("the connection did not persist: ", err)
	}
	c.nbctl("--wait=hv acl-del ls1 to-lport 200", `outport=="vm11" && ip4 && tcp.dst==8200`)
	harness.Eventually(t, "the connection to end with its ACL", func() bool { return !echoes(300 * time.Millisecond) })
}

func checkOVNZoneLimits(c *ovnCluster, _, client *harness.Host) {
	t := c.central.T
	c.nbctl("acl-add ls1 to-lport 200", `outport=="vm11" && ip4 && tcp.dst==83`, "allow-related")
	c.nbctl("--wait=hv set Logical_Switch_Port vm11 options:ct-zone-limit=3")
	zone := "zone=" + c.ours.Get("Bridge", "br-int", "external_ids:ct-zone-vm11")
	limit := func(want string) {
		harness.Eventually(t, "a zone limit of "+want, func() bool {
			return strings.Contains(c.ours.Appctl("dpctl/ct-get-limits", zone), zone+",limit="+want+",")
		})
	}
	limit("3")
	c.ours.Appctl("dpctl/flush-conntrack", zone)
	for range 3 {
		if _, err := dialFrom(client, "tcp", "10.0.1.11:83", harness.Patience); err != nil {
			t.Fatal(err)
		}
	}
	c.expectDropped(client, "10.0.1.11:83")
	c.nbctl("--wait=hv remove Logical_Switch_Port vm11 options ct-zone-limit")
	limit("0")
	expectGreeting(client, "10.0.1.11:83", 1000, "vm11 10.0.1.12")
}

func checkOVNMirrors(c *ovnCluster, _, client *harness.Host) {
	dump := c.stock.Start("tcpdump", "-lnvi", "underlay", "proto gre")
	dump.WaitForLog("listening on")
	c.nbctl("mirror-add plain gre 77 to-lport 192.0.2.2 -- mirror-add spanned erspan 5 from-lport 192.0.2.2")
	c.nbctl("--wait=hv lsp-attach-mirror vm11 plain -- lsp-attach-mirror vm11 spanned")
	harness.Eventually(c.central.T, "copies by GRE and by ERSPAN", func() bool {
		expectGreeting(client, "10.0.1.11:80", 100, "vm11 10.0.1.12")
		log := dump.Log()
		return strings.Contains(log, "key=0x4d") && strings.Contains(log, "> 10.0.1.11.80:") && strings.Contains(log, "sequence# present")
	})
}
