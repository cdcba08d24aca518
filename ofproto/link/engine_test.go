package link

import (
	"context"
	"maps"
	"net"
	"net/rpc"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lldp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// loopHost joins each even link to the next, which is also its device.
type loopHost struct {
	waiting [64]struct {
		to     ID
		length int
		bytes  [128]byte
	}
	count   int
	down    map[datapath.PortID]bool
	muted   map[ID]bool
	probes  [10]int // by device
	changed bool
	news    *datapath.LinkNews
}

func (h *loopHost) Send(id ID, frame []byte) {
	if !h.muted[id] {
		f := &h.waiting[h.count]
		f.to, f.length, h.count = id^1, copy(f.bytes[:], frame), h.count+1
	}
}

func (h *loopHost) Receive(take func(ID, []byte)) {
	for i := 0; i < h.count; i++ {
		take(h.waiting[i].to, h.waiting[i].bytes[:h.waiting[i].length])
	}
	h.count = 0
}

func (*loopHost) StandsBy() bool { return false }

func (h *loopHost) TakeCarrierChanges() (changed bool) {
	changed, h.changed = h.changed, false
	return changed
}

func (h *loopHost) Carrier(device datapath.PortID) (up, open bool) { return !h.down[device], true }
func (h *loopHost) ProbeCarrier(device datapath.PortID)            { h.probes[device]++ }
func (h *loopHost) Publish(news *datapath.LinkNews)                { h.news = news }
func (*loopHost) Flush()                                           {}
func (*loopHost) Wait(time.Duration)                               {}
func (*loopHost) Wake()                                            {}

// rig has a remote that reaches its engine through net/rpc. The engine's clock moves only in run.
type rig struct {
	*testing.T
	*Remote
	host   *loopHost
	engine *Engine
	client *rpc.Client
	ports  map[ID]PortReport
}

func (r *rig) CallLinks(method string, argument, reply any) error {
	return r.client.Call(datapath.LinkService+"."+method, argument, reply)
}

func (r *rig) AwaitLinks(_ context.Context, method string) error {
	return r.CallLinks(method, false, nil)
}

func (r *rig) replaceEngine() {
	r.host = &loopHost{down: map[datapath.PortID]bool{}, muted: map[ID]bool{}}
	r.engine = newEngine(r.host)
	server := rpc.NewServer()
	if err := server.RegisterName(datapath.LinkService, r.engine.Service()); err != nil {
		r.Fatal(err)
	}
	near, far := net.Pipe()
	go server.ServeConn(far)
	r.client = rpc.NewClient(near)
	r.Cleanup(func() { near.Close() })
}

// newRig has BFD and LLDP between links 2 and 3, LACP between the bonds {4, 6} and {5, 7}, and RSTP between 8 and 9.
func newRig(t *testing.T) *rig {
	r := &rig{T: t, ports: map[ID]PortReport{}}
	r.replaceEngine()
	r.want()
	r.exchange()
	r.run(time.Minute)
	r.settle()
	return r
}

func (r *rig) want() {
	r.Remote = NewRemote(r)
	r.Orders.Stopped = true
	session := bfd.DefaultConfig()
	session.MinRx = 100 * time.Millisecond
	for end, name := range []string{"a", "b"} {
		mac := flow.MAC{2, byte(end)}
		var members []Member
		for id := ID(2 + end); id < 10; id += 2 {
			config := PortConfig{Name: name + string(rune('0'+id)), MAC: mac, Device: datapath.PortID(id)}
			switch id / 2 {
			case 1:
				config.BFD, config.LLDP = session, lldp.Config{Chassis: mac, Port: config.Name}
			case 4:
				config.Tree, config.TreePort = name, stp.PortConfig{Cost: 1}
			default:
				members = append(members, Member{id, lacp.MemberConfig{Name: config.Name, Number: uint16(id), Port: uint16(id)}})
			}
			r.Ports.Set(id, config)
		}
		r.Aggregates.Set(name, AggregateConfig{Members: members, LACP: &lacp.Config{Active: true, Fast: true, System: mac}})
		r.Trees.Set(name, stp.Config{ID: stp.NewBridgeID(0, mac), Times: stp.Times{MaxAge: 20, Hello: 2, ForwardDelay: 15}, Rapid: true, HoldCount: 6})
	}
}

func (r *rig) exchange() Reports {
	reports, err := r.Exchange()
	if err != nil {
		r.Fatal(err)
	}
	maps.Copy(r.ports, reports.Ports)
	return reports
}

// settle hears and confirms every change.
func (r *rig) settle() {
	r.exchange()
	changes := map[ID]uint64{}
	for id, report := range r.ports {
		changes[id] = report.Change
	}
	r.Confirm(r.Engine(), changes)
	r.exchange()
}

func (r *rig) run(d time.Duration) {
	const step = 5 * time.Millisecond
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	for range d / step {
		r.engine.clock.set(step, true)
		r.engine.step()
	}
}

func (r *rig) expectAllUp() {
	r.Helper()
	for id, report := range r.ports {
		if up := report.BFD.Forwarding && report.BFD.Flaps == 1 || report.LACPAgrees || report.Tree.State == stp.Forwarding; !up {
			r.Errorf("link %d is %+v", id, report)
		}
	}
	if r.host.news != nil {
		r.Errorf("there is news: %+v", r.host.news)
	}
}

func TestSteadySessionsAllocateAndReportNothing(t *testing.T) {
	r := newRig(t)
	r.expectAllUp()
	if neighbors := r.ports[2].Neighbors; len(neighbors) != 1 || neighbors[0].Port != "b3" {
		t.Errorf("link 2 has the neighbours %+v", neighbors)
	}
	if allocations := testing.AllocsPerRun(3, func() { r.run(time.Minute) }); allocations != 0 {
		t.Errorf("%v allocations a minute", allocations)
	}
	if reports := r.exchange(); len(reports.Ports)+len(reports.Aggregates)+len(reports.Trees) != 0 {
		t.Errorf("reported %+v", reports)
	}
}

func TestOnlyLinksThatCanFailOverAreProbed(t *testing.T) {
	r := newRig(t)
	clear(r.host.probes[:])
	r.run(10 * probeGap)
	if want := [10]int{4: 10, 10, 10, 10, 9: 10}; r.host.probes != want {
		t.Errorf("the devices were probed %v times, want %v", r.host.probes, want)
	}
}

func TestSessionsOutlastEitherProcess(t *testing.T) {
	r := newRig(t)
	for _, replace := range []func(){r.want, r.replaceEngine} {
		replace()
		r.exchange()
		r.expectAllUp()
		r.run(10 * time.Second)
		r.exchange()
		r.expectAllUp()
	}
}

func TestAChangeIsNewsFromWhenControlIsLateUntilItConfirms(t *testing.T) {
	r := newRig(t)
	expect := func(states map[ID]datapath.LinkState, standIns map[datapath.PortID]datapath.PortID) {
		t.Helper()
		if news := r.host.news; news == nil && states != nil || news != nil && (!maps.Equal(news.States, states) || !maps.Equal(news.StandIns, standIns)) {
			t.Fatalf("the news is %+v, want %v and %v", news, states, standIns)
		}
	}
	const dead, live = datapath.LinkOpen, datapath.LinkOpen | datapath.LinkLive
	r.host.down[4], r.host.changed = true, true
	r.run(patience / 2)
	expect(nil, nil)
	r.run(patience)
	expect(map[ID]datapath.LinkState{4: dead}, map[datapath.PortID]datapath.PortID{6: 4})
	r.host.down[4], r.host.changed, r.host.muted[2] = false, true, true
	r.run(2 * time.Second)
	r.exchange()
	expect(map[ID]datapath.LinkState{2: dead, 3: dead, 4: live, 5: live}, nil)
	r.settle()
	expect(nil, nil)
}
