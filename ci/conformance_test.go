package ci

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
)

const (
	ofPortStatus = 12
	portLive     = 4
)

// monitorPart asks for ONF's flow monitor with an id, and for the flows that there are.
func monitorPart(more, id int) string {
	return fmt.Sprintf("ffff %04x 00000000 4f4e4600 0000074e %08x 0003 0004 ffffffff ff000000 00010004 00000000", more, id)
}

func TestRequestsMayComeInParts(t *testing.T) {
	s := dummyBridge(t)
	s.Appctl("time/stop")
	p := dialOpenFlow(s, "br0.mgmt")
	replies := func() (n int) {
		t.Helper()
		for p.send(ofBarrier, ""); ; n++ {
			if kind, body, err := p.receive(); kind == ofBarrier+1 {
				return n
			} else if kind != ofMultipart+1 {
				t.Fatalf("got message type %d: %x, %v", kind, body, err)
			}
		}
	}
	p.send(ofMultipart, monitorPart(1, 1))
	p.send(ofMultipart, monitorPart(0, 2))
	if n := replies(); n != 1 {
		t.Errorf("a request in two parts got %d replies", n)
	}

	// A refused part takes the rest with it, so monitor 3 is new afterwards.
	p.send(ofMultipart, monitorPart(1, 4)+"00")
	p.expectError("00010006")
	p.send(ofMultipart, monitorPart(0, 3))
	p.send(ofMultipart, monitorPart(0, 3))
	if n := replies(); n != 1 {
		t.Errorf("a refused request and a sound one got %d replies", n)
	}

	p.send(ofMultipart, "0000 0001 00000000") // a description has no parts
	p.expectError("0001000d")
	p.send(ofMultipart, "0000 0000 00000000")
	p.send(ofMultipart, monitorPart(1, 5))
	if n := replies(); n != 0 {
		t.Errorf("requests that were refused or unfinished got %d replies", n)
	}
	s.Appctl("time/warp", "10000")
	p.expectError("ffff0a50")
}

func TestAnErrorIsNeverAnswered(t *testing.T) {
	p := dialOpenFlow(dummyBridge(t), "br0.mgmt")
	p.send(ofError, "00") // too short
	p.barrier()
}

func TestOnlyADeleteReadsItsOutputPort(t *testing.T) {
	p := dialOpenFlow(dummyBridge(t), "br0.mgmt")
	flowMod := func(command int) string {
		return fmt.Sprintf("%s 00 %02x 0000 0000 0001 ffffffff 0000ffff ffffffff 0000 0000 00010004 00000000", strings.Repeat("00", 16), command)
	}
	p.send(ofFlowMod, flowMod(0))
	p.send(ofFlowMod, flowMod(1))
	p.barrier()
	p.send(ofFlowMod, flowMod(3))
	p.expectError("00020004")
}

func TestANewPortIsAnnouncedAndThenLive(t *testing.T) {
	s := dummyBridge(t)
	p := dialOpenFlow(s, "br0.mgmt")
	p.listen()
	s.AddPort("br0", "p3", 3, "type=dummy")
	const stateAt = 8 + 39
	for _, want := range [][2]byte{{0, 0}, {2, portLive}} {
		if body := p.await(ofPortStatus); [2]byte{body[0], body[stateAt]} != want {
			t.Errorf("got port status %s, want reason and state %d", hex.EncodeToString(body), want)
		}
	}
	// OpenFlow 1.3 has no such setting, so it has nothing to hear.
	s.Ofctl("-O", "OpenFlow10", "mod-port", "br0", "3", "no-flood")
	p.send(ofBarrier, "")
	if kind, body, err := p.receive(); kind != ofBarrier+1 {
		t.Errorf("got message type %d: %x, %v", kind, body, err)
	}
}

func TestGroupsCountTheGroupsThatUseThem(t *testing.T) {
	s := dummyBridge(t)
	expect := func(n int) {
		t.Helper()
		if stats := s.Ofctl("dump-group-stats", "br0", "group_id=1"); !strings.Contains(stats, fmt.Sprintf("ref_count=%d,", n)) {
			t.Errorf("want %d references in %s", n, stats)
		}
	}
	s.Ofctl("add-group", "br0", "group_id=1,type=all,bucket=1")
	s.AddFlows("br0", "actions=group:1")
	expect(1)
	s.Ofctl("add-group", "br0", "group_id=2,type=all,bucket=group:1,bucket=group:1")
	expect(2)
	s.Ofctl("del-groups", "br0", "group_id=2")
	expect(1)
}

func TestAnInsertedBucketMustSuitItsGroup(t *testing.T) {
	s := dummyBridge(t)
	for id, kind := range []string{"all", "ff"} {
		s.Ofctl("add-group", "br0", fmt.Sprintf("group_id=%d,type=%s", id, kind))
		_, err := s.TryOfctl("-O", "OpenFlow15", "insert-buckets", "br0", fmt.Sprintf("group_id=%d,command_bucket_id=last,bucket=watch_port:1,output:1", id))
		if refused := err != nil && strings.Contains(err.Error(), "OFPGMFC_WATCH_UNSUPPORTED"); refused != (kind == "all") {
			t.Errorf("a watching bucket for a group of type %s gives %v", kind, err)
		}
	}
}

func TestAMonitorOfAGroupHearsOnlyOfItsFlows(t *testing.T) {
	s := dummyBridge(t)
	s.Ofctl("add-group", "br0", "group_id=1,type=all")
	s.AddFlows("br0", "in_port=1,actions=group:1")
	monitor := s.Start("ovs-ofctl", "-O", "OpenFlow14", "--no-names", "monitor", "br0", "watch:out_group=1")
	monitor.WaitForLog("in_port=1")
	s.Ofctl("mod-flows", "br0", "in_port=1,actions=drop")
	s.AddFlows("br0", "in_port=2,actions=group:1")
	if monitor.WaitForLog("in_port=2"); strings.Contains(monitor.Log(), "MODIFIED") {
		t.Errorf("the monitor heard of a flow that does not use the group:\n%s", monitor.Log())
	}
}
