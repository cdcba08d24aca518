package device

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// demands are a driver's, as its source has them in DPDK 22.11 and 25.11; where those differ, the stricter. Zero is no limit.
type demands struct {
	advertisedChain int // nb_seg_max
	noIPChecksums   bool
	fastFree        bool
	tunnels         dpdk.Tunnels

	// Its tx_prepare refuses a frame that breaks these.
	leastMSS, mostMSS int
	longestHead       int // of the first buffer
	noIPv6Segments    bool
	preparedChain     int

	// Nothing checks these: a frame that breaks one is lost, or stops the queue.
	leastFrame, silentLeastMSS int
	longestBuffer, silentChain int
	longestHeaders             int
	knownPorts                 bool
}

var drivers = map[string]demands{
	"net_i40e":      {tunnels: dpdk.AllTunnels &^ dpdk.OuterUDPChecksums, advertisedChain: 255, fastFree: true, leastMSS: 256, mostMSS: 9674, preparedChain: 255, leastFrame: 17},
	"net_ice":       {tunnels: dpdk.AllTunnels, advertisedChain: 0xffff, fastFree: true, leastMSS: 64, mostMSS: 9728, longestHead: 1500 + 26, leastFrame: 17},
	"net_iavf":      {tunnels: dpdk.AllTunnels, advertisedChain: 0xffff, fastFree: true, leastMSS: 256, mostMSS: 9668, longestHead: 1500 + 26, leastFrame: 17},
	"net_ixgbe":     {advertisedChain: 40, preparedChain: 40, leastFrame: 14, longestBuffer: 1 << 14},
	"net_e1000_igb": {advertisedChain: 255, mostMSS: 9216, longestBuffer: 1 << 14},
	"mlx5_pci":      {tunnels: dpdk.AllTunnels &^ dpdk.OuterUDPChecksums, knownPorts: true, advertisedChain: 33, fastFree: true, silentChain: 33, leastFrame: 19, longestHeaders: 192},
	"net_bnxt":      {advertisedChain: 0xffff, fastFree: true, silentChain: 31, silentLeastMSS: 4},
	"net_ena":       {advertisedChain: 17, preparedChain: 16, noIPv6Segments: true},
	"net_vmxnet3":   {advertisedChain: 255, noIPChecksums: true, longestBuffer: 1 << 14},
	"net_virtio":    {advertisedChain: 0xffff, noIPChecksums: true},
	// No driver is known to be like these. They take the ways out of a short limit, and of a refusal of everything.
	"short chains": {advertisedChain: 4, silentChain: 4},
	"refusing":     {advertisedChain: 255, preparedChain: -1},
}

func (d demands) info(name string) dpdk.PortInfo {
	return dpdk.PortInfo{
		Bus: "pci", Driver: name, MaxRxQueues: 16, MaxTxQueues: 16, MaxMTU: 9000, MaxChain: d.advertisedChain,
		Features: dpdk.Features{Checksums: true, Segments: true, IPChecksums: !d.noIPChecksums, Tunnels: d.tunnels, FastFree: d.fastFree, Verdicts: true},
	}
}

// testNIC holds the frames that it is given to a driver's demands, and puts them on a wire as the hardware would.
type testNIC struct {
	testing.TB
	demands
	setup     dpdk.PortSetup
	pool      *dpdk.Pool
	room      int // in its queue
	wire      [][]byte
	offloaded int
}

func exceeds(value, limit int) bool { return limit != 0 && value > limit }

func (n *testNIC) accepts(o dpdk.Outgoing) bool {
	mss := o.Request.SegmentSize
	return !exceeds(len(o.Pieces), n.preparedChain) && !exceeds(len(o.Pieces[0]), n.longestHead) && (!o.IPChecksum || !n.noIPChecksums) &&
		(mss == 0 || mss >= n.leastMSS && !exceeds(mss, n.mostMSS) && (!o.Request.IPv6 || !n.noIPv6Segments))
}

func (n *testNIC) Prepare(_ *dpdk.Thread, _ int, frames []*packet.Buffer) int {
	for i, b := range frames {
		if !n.accepts(dpdk.Inspect(b)) {
			return i
		}
	}
	return len(frames)
}

func (n *testNIC) Send(t *dpdk.Thread, _ int, frames []*packet.Buffer) int {
	frames = frames[:min(len(frames), n.room)]
	n.room -= len(frames)
	for _, b := range frames {
		o := dpdk.Inspect(b)
		frame, r := slices.Concat(o.Pieces...), o.Request
		for broken, is := range map[string]bool{
			"it is too short":                    len(frame) < n.leastFrame,
			"its pieces miss its length":         len(frame) != b.Len(),
			"it has too many buffers":            exceeds(len(o.Pieces), n.silentChain),
			"a buffer is empty or too long":      slices.ContainsFunc(o.Pieces, func(p []byte) bool { return len(p) == 0 || exceeds(len(p), n.longestBuffer) }),
			"its headers are split or long":      r.Payload > len(o.Pieces[0]) || exceeds(r.Payload, n.longestHeaders),
			"its segments are too small":         r.SegmentSize != 0 && r.SegmentSize < n.silentLeastMSS,
			"tx_prepare would refuse it":         r.Proto != 0 && !n.accepts(o),
			"it asks for an offload that is off": r.Proto != 0 && !n.setup.Checksums || (r.SegmentSize != 0 || len(o.Pieces) > 1) && !n.setup.Segments,
			"it asks for a tunnel that is off":   o.Outer.Needs&^n.setup.Tunnels != 0,
			"its tunnel has an unknown UDP port": n.knownPorts && o.Outer.Needs&(dpdk.VXLAN|dpdk.Geneve) != 0 && frame[o.Outer.L4+2] == 0,
			"fast free would misplace it":        n.setup.FastFree && !n.pool.Holds(b),
		} {
			if is {
				n.Errorf("a frame of %d bytes in %d buffers, with %+v: %s", len(frame), len(o.Pieces), r, broken)
			}
		}
		n.transmit(frame, o)
	}
	t.Free(frames)
	return len(frames)
}

func (n *testNIC) transmit(frame []byte, o dpdk.Outgoing) {
	r := o.Request
	if r.Proto == 0 {
		n.wire = append(n.wire, frame)
		return
	}
	if o.IPChecksum {
		(*packet.IPv4)(frame[r.L3:]).Checksum().Set(packet.Sum(0).AddBytes(frame[r.L3:r.L4]))
	}
	if o.Outer.Needs != 0 {
		n.finishOuter(frame, o.Outer)
	}
	b := packet.NewBuffer(frame)
	b.AcceptPartial(r.L4, r.ChecksumOffset(), r.SegmentSize)
	n.wire, n.offloaded = append(n.wire, wireFrames(b)...), n.offloaded+1
}

func wireFrames(b *packet.Buffer) (frames [][]byte) {
	if b.Cut(func(n int) *packet.Buffer { return packet.NewBuffer(make([]byte, n)) }, func(b *packet.Buffer) { frames = append(frames, b.Bytes()) }) != nil {
		return [][]byte{slices.Clone(b.Bytes())}
	}
	return frames
}

func (r rig) testNIC(name string, mode datapath.OffloadMode) (*testNIC, *transmitter) {
	info := drivers[name].info(name)
	setup, err := planSetup(datapath.PortConfig{TxOffload: mode}, info, Needs{})
	must(r, err)
	n := &testNIC{TB: r, demands: drivers[name], setup: setup, pool: r.Thread.(*pmdThread).buffers.roomy.Load(), room: 1 << 30}
	n.setup.FastFree = info.FastFree && !setup.Checksums
	x := newTransmitter(n, info, n.setup, n.pool)
	return n, &x
}

func tcp6Frame(length int) []byte {
	v4 := tcpFrame(length - packet.IPv6Len + packet.IPv4Len)
	ip := packet.IPv6{0: 6 << 4, 6: packet.ProtoTCP, 7: 64, 8: 0xfd, 24: 0xfd, 39: 1}
	ip.SetPayloadLen(length - packet.EthernetLen - packet.IPv6Len)
	return slices.Concat(v4[:12], []byte{0x86, 0xdd}, ip[:], v4[packet.EthernetLen+packet.IPv4Len:])
}

// randomFrame is finished, lacks its checksum, or is a large segment, as a worker would pass it on.
func (r rig) randomFrame(rng *rand.Rand) *packet.Buffer {
	build := []func(int) []byte{tcpFrame, tcp6Frame}[rng.IntN(2)]
	switch rng.IntN(5) {
	case 0:
		return r.buffer(tcpFrame(60)[:nicMinFrame])
	case 1:
		b := r.buffer(build(100 + rng.IntN(1400)))
		b.AcceptOffload(0)
		return b
	case 2:
		b := r.buffer(build(1000 + rng.IntN(1000)))
		b.AcceptOffload([]int{2, 63, 255, 500}[rng.IntN(4)])
		return b
	}
	b := r.buffer(build([]int{65535, 2100 + rng.IntN(63000)}[rng.IntN(2)]))
	b.AcceptOffload([]int{100, 255, 256, 1448, 1448, 1448}[rng.IntN(6)])
	return b
}

func TestEachDriverGetsWhatItDemands(t *testing.T) {
	for name := range drivers {
		t.Run(name, func(t *testing.T) {
			r, rng := pmdRig(t), rand.New(rand.NewPCG(1, 0))
			nic, x := r.testNIC(name, datapath.OffloadOn)
			for range 8 {
				var burst []*packet.Buffer
				var want [][]byte
				for range 1 + rng.IntN(12) {
					burst = append(burst, r.randomFrame(rng))
					want = append(want, wireFrames(burst[len(burst)-1])...)
				}
				nic.wire = nil
				if sent := x.send(r.Thread.(*pmdThread), 0, burst); sent != len(burst) || !slices.EqualFunc(nic.wire, want, bytes.Equal) {
					t.Fatalf("%d of %d were sent, as %d frames, unlike the %d expected", sent, len(burst), len(nic.wire), len(want))
				}
			}
			if (nic.offloaded == 0) != (name == "refusing") {
				t.Errorf("the NIC finished %d frames", nic.offloaded)
			}
		})
	}
}

// The rig fails a test that leaves a buffer behind.
func TestAFullQueueLeavesTheRestToTheCaller(t *testing.T) {
	r, rng := pmdRig(t), rand.New(rand.NewPCG(2, 0))
	nic, x := r.testNIC("net_i40e", datapath.OffloadOn)
	for room := range 30 {
		burst := make([]*packet.Buffer, 32)
		for i := range burst {
			burst[i] = r.randomFrame(rng)
		}
		nic.room = room
		sent := x.send(r.Thread.(*pmdThread), 0, burst)
		if r.Free(burst[sent:]); sent > room || nic.room != 0 {
			t.Fatalf("with room for %d, %d count as sent, and %d places are left", room, sent, nic.room)
		}
	}
}

func TestFastFreeSeesOnlyItsOwnPool(t *testing.T) {
	r := pmdRig(t)
	nic, x := r.testNIC("net_ice", datapath.OffloadAuto)
	other, err := joinFamily(dpdk.AnyNode, 4000)
	must(t, err)
	if !nic.setup.FastFree || isOnlySource(nic.pool) {
		t.Fatalf("the setup is %+v, or the second pool goes unnoticed", nic.setup)
	}
	foreign := r.Thread.(*pmdThread).Thread.Alloc(other.roomy.Load(), 100)
	copy(foreign.Bytes(), tcpFrame(100))
	if x.send(r.Thread.(*pmdThread), 0, []*packet.Buffer{foreign, r.buffer(tcpFrame(200))}) != 2 || !bytes.Equal(nic.wire[0], tcpFrame(100)) {
		t.Errorf("the wire has %x", nic.wire)
	}
}

func TestSendingAllocatesNothing(t *testing.T) {
	r := pmdRig(t)
	_, x := r.testNIC("net_i40e", datapath.OffloadOn)
	x.driver = r.open(dpdkPort("net_null0")).Device.(*ethdev).port
	frame, burst := tcpFrame(30_000), make([]*packet.Buffer, 2)
	allocations := testing.AllocsPerRun(500, func() {
		for i, size := range [...]int{1448, 60} {
			burst[i] = r.Alloc(len(frame))
			copy(burst[i].Bytes(), frame)
			burst[i].AcceptOffload(size)
		}
		x.send(r.Thread.(*pmdThread), 0, burst)
	})
	if allocations != 0 {
		t.Errorf("%v allocations for each burst", allocations)
	}
}

func TestSetupSuitsTheDriver(t *testing.T) {
	type config = datapath.PortConfig
	for _, c := range []struct {
		driver   string
		config   config
		needs    Needs
		rx, tx   int
		offloads bool
	}{
		{"net_i40e", config{}, Needs{TxQueues: 5}, 1, 5, false},
		{"net_i40e", config{RxQueues: 4, SteerLACP: true}, Needs{TxQueues: 50, Unfinished: true}, 5, 16, true},
		{"net_i40e", config{TxOffload: datapath.OffloadOff}, Needs{Unfinished: true}, 1, 1, false},
		{"net_vmxnet3", config{RxQueues: 7, TxOffload: datapath.OffloadOn}, Needs{TxQueues: 3}, 4, 3, true},
		{"net_e1000_em", config{RxQueues: 2}, Needs{TxQueues: 2}, 1, 1, false},
		{"net_virtio", config{RxQueues: 2}, Needs{TxQueues: 3}, 2, 2, false},
	} {
		s, err := planSetup(c.config, drivers[c.driver].info(c.driver), c.needs)
		if err != nil || s.RxQueues != c.rx || s.TxQueues != c.tx || s.Segments != c.offloads || s.Checksums != c.offloads || s.Verdicts == (c.driver == "net_virtio") {
			t.Errorf("%+v gave %+v, %v", c, s, err)
		}
	}
	representor := drivers["mlx5_pci"].info("mlx5_pci")
	for _, representor.Representor = range []bool{false, true} {
		if _, err := planSetup(config{VFMAC: [6]byte{2}}, representor, Needs{}); (err == nil) != representor.Representor {
			t.Errorf("dpdk-vf-mac on %+v gave %v", representor, err)
		}
	}
}

func TestOnlyAQueueThatKeepsRefusingHasStalled(t *testing.T) {
	type step struct {
		moved, refused uint64
		down           bool
	}
	for name, c := range map[string]struct {
		steps []step
		want  bool
	}{
		"stopped":       {[]step{{refused: 1}, {}, {refused: 1}}, true},
		"idle":          {[]step{{refused: 1}, {}, {}}, false},
		"overloaded":    {[]step{{refused: 9}, {moved: 1, refused: 9}, {refused: 9}}, false},
		"without cable": {[]step{{refused: 1, down: true}, {refused: 1, down: true}, {refused: 1}}, false},
	} {
		q, now, got := watchedQueue{txProgress: new(txProgress)}, time.Now(), false
		for _, s := range c.steps {
			q.moved, q.refused, now = q.moved+s.moved, q.refused+s.refused, now.Add(stallTime)
			got = q.hasStalled(!s.down, now)
		}
		if got != c.want {
			t.Errorf("%s: stalled is %v", name, got)
		}
	}
}
