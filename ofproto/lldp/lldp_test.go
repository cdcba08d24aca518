package lldp

import (
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

var there = Config{flow.MAC{2, 0, 0, 0, 0, 1}, "eth0", "uplink", "host\x1b[2J", "a\nswitch"}

func TestNeighborsComeChangeAndGo(t *testing.T) {
	var now time.Time
	now = now.Add(time.Hour)
	near, far := New(Config{Port: "p1"}), New(there)
	run := func(d time.Duration, farUp bool, want ...Neighbor) {
		t.Helper()
		for end := now.Add(d); now.Before(end); now = now.Add(time.Second) {
			far.Run(now, flow.MAC{2}, farUp, func(frame []byte) { near.Receive(frame, now) })
			near.Run(now, flow.MAC{2}, true, func([]byte) {})
		}
		if got := near.Neighbors(); !reflect.DeepEqual(got, want) {
			t.Fatalf("the neighbours are %+v, want %+v", got, want)
		}
	}
	want := Neighbor{Chassis: "02:00:00:00:00:01", Port: "eth0", TTL: 120, PortDescription: "uplink", SystemName: "host\ufffd[2J", SystemDescription: "a switch"}
	run(time.Second, true, want)
	changes := near.Changes()
	if run(10*time.Minute, true, want); near.Changes() != changes {
		t.Error("a repeated frame counts as a change")
	}
	renamed := there
	renamed.SystemName, want.SystemName = "other", "other"
	far.Configure(renamed)
	run(2*time.Second, true, want)
	run(100*time.Second, false, want)
	run(21*time.Second, false)
	run(time.Second, true, want)
	near.Receive(far.Farewell(flow.MAC{2}), now)
	run(time.Second, false)
}

func TestNeighborsAreBounded(t *testing.T) {
	a := New(there)
	for i := range 3 * MaxNeighbors {
		a.Receive((&Config{Chassis: flow.MAC{2, byte(i)}, Port: "p"}).Sample(flow.MAC{2}), time.Time{})
	}
	if got := len(a.Neighbors()); got != MaxNeighbors {
		t.Errorf("%d neighbours", got)
	}
}

func FuzzReceive(f *testing.F) {
	f.Add(there.Sample(flow.MAC{2}))
	f.Add(append(there.Sample(flow.MAC{2})[:34], managementTLV<<1, 6, 5, 1, 10, 0, 0, 1))
	f.Fuzz(func(t *testing.T, frame []byte) {
		a := New(there)
		a.Receive(frame, time.Time{})
		for _, n := range a.Neighbors() {
			text := n.Chassis + n.Port + n.PortDescription + n.SystemName + n.SystemDescription + strings.Join(n.Addresses, "")
			if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
				t.Errorf("a neighbour says %q", text)
			}
		}
	})
}
