package fleet

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	ofclient "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// Answer is one interface of one switch, or with only Switch and Silence, a switch that did not answer.
type Answer struct {
	Switch  string `json:"switch"`
	Silence string `json:"no_answer,omitempty"`

	Bridge    string            `json:"bridge,omitempty"`
	Port      string            `json:"port,omitempty"`
	Interface string            `json:"interface,omitempty"`
	ID        string            `json:"iface_id,omitempty"`
	Number    int64             `json:"ofport,omitempty"`
	State     string            `json:"state,omitempty"` // up, down, disabled, failed or pending
	Error     string            `json:"error,omitempty"`
	Counters  map[string]uint64 `json:"counters,omitempty"` // those of CounterNames that the switch keeps
}

// CounterNames lists the counters of an Answer, as the statistics column names them.
var CounterNames = []string{"rx_packets", "tx_packets", "rx_bytes", "tx_bytes", "rx_dropped", "tx_dropped", "rx_errors", "tx_errors"}

// Is reports whether the answer is about a bridge, port, interface or iface-id.
func (a *Answer) Is(name string) bool {
	return slices.Contains([]string{a.Bridge, a.Port, a.Interface, a.ID}, name)
}

// Batching says when answers are handed on: when Size have come, or the first has waited for Wait.
type Batching struct {
	Size int
	Wait time.Duration
}

// Query asks all the switches at once about the interfaces that have one of the
// names, or about all if there are none. It returns when each has answered or timed out.
func Query(ctx context.Context, switches []Switch, names []string, b Batching, take func([]Answer)) {
	answers := make(chan Answer)
	var asking sync.WaitGroup
	for _, target := range switches {
		asking.Go(func() {
			s := &session{Switch: target}
			defer s.close()
			if err := s.step(ctx, s.open); err != nil {
				answers <- Answer{Switch: s.Name, Silence: err.Error()}
				return
			}
			for _, a := range s.ask(ctx, names) {
				answers <- a
			}
		})
	}
	go func() {
		asking.Wait()
		close(answers)
	}()
	b.run(answers, take)
}

func (b Batching) run(answers <-chan Answer, take func([]Answer)) {
	for first := range answers {
		batch, due := []Answer{first}, time.After(b.Wait)
		for filling := true; filling && len(batch) < b.Size; {
			select {
			case a, open := <-answers:
				if filling = open; open {
					batch = append(batch, a)
				}
			case <-due:
				filling = false
			}
		}
		take(batch)
	}
}

func (s *session) ask(ctx context.Context, names []string) (answers []Answer) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	for _, bridge := range s.bridges() {
		live := sync.OnceValues(func() (map[openflow.Port]openflow.PortStats, error) { return s.portStats(ctx, bridge) })
		for _, port := range s.children(bridge, manifest.PortTable) {
			for _, device := range s.children(port, manifest.InterfaceTable) {
				a := Answer{Switch: s.Name, Bridge: nameOf(bridge), Port: nameOf(port), Interface: nameOf(device), State: stateOf(device), Error: device.Text("error")}
				a.ID, _ = device.Lookup("external_ids", logicalName)
				a.Number, _ = device.Int("ofport")
				if len(names) > 0 && !slices.ContainsFunc(names, a.Is) {
					continue
				}
				stats, err := live()
				if err != nil { // the database outlives a switch that hangs or dies, and would say that all is well
					return []Answer{{Switch: s.Name, Silence: err.Error()}}
				}
				a.Counters = counters(device, stats)
				answers = append(answers, a)
			}
		}
	}
	return answers
}

// portStats returns nothing for a bridge that offers no way in, or no version that the client has.
func (s *session) portStats(ctx context.Context, bridge *ovsdb.Row) (map[openflow.Port]openflow.PortStats, error) {
	if _, err := versionOf(bridge.Texts("protocols")); err != nil || !s.reaches(bridge) {
		return nil, nil
	}
	conn, err := s.channel(ctx, bridge)
	if err != nil {
		return nil, err
	}
	stats := map[openflow.Port]openflow.PortStats{}
	return stats, ofclient.Request(ctx, conn, &openflow.PortStatsRequest{Port: openflow.PortAny}, func(r *openflow.PortStatsReply) {
		for _, port := range r.Ports {
			stats[port.Port] = port
		}
	})
}

// counters prefers the live ones to the database's, which lag by seconds.
func counters(device *ovsdb.Row, live map[openflow.Port]openflow.PortStats) map[string]uint64 {
	number, _ := portNumber(device)
	s, fresh := live[number]
	stored, known := ovsdb.Pairs[string, int64](device.Get("statistics")), map[string]uint64{}
	for i, n := range []uint64{s.RxPackets, s.TxPackets, s.RxBytes, s.TxBytes, s.RxDropped, s.TxDropped, s.RxErrors, s.TxErrors} {
		if old, ok := stored[CounterNames[i]]; ok && !fresh {
			known[CounterNames[i]] = uint64(old)
		} else if fresh && n != openflow.Unknown {
			known[CounterNames[i]] = n
		}
	}
	return known
}

func stateOf(device *ovsdb.Row) string {
	switch n, _ := device.Int("ofport"); {
	case n < 0:
		return "failed"
	case device.Text("admin_state") == "down":
		return "disabled"
	case n == 0 || device.Text("link_state") == "":
		return "pending"
	}
	return device.Text("link_state")
}
