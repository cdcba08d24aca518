package pipeline

import (
	"net"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const inPort, outPort, otherPort = 2, 3, 4

// rig plays the control process and the ports around one pipeline.
type rig struct {
	*Pipeline
	t        testing.TB
	toWorker datapath.Writer
	missRing datapath.Reader
	top      datapath.ProgramRef
	programs map[datapath.FlowID]datapath.ProgramRef
	sent     map[datapath.PortID][][]byte // nil discards
	spare    []*packet.Buffer
	inUse    int
	kept     []*packet.Buffer
}

func newRig(t testing.TB) *rig {
	memory, err := datapath.NewMemory()
	if err != nil {
		t.Fatal(err)
	}
	shared := &memory.Workers[0]
	r := &rig{
		t: t, top: 8, programs: map[datapath.FlowID]datapath.ProgramRef{}, sent: map[datapath.PortID][][]byte{},
		toWorker: datapath.NewWriter(memory.Commands[:], &memory.CommandHead),
		missRing: datapath.NewReader(shared.Misses[:], &shared.MissHead, &shared.MissTail),
	}
	connections := conntrack.New()
	t.Cleanup(connections.Close)
	r.Pipeline = New(memory, connections, 0, r)
	t.Cleanup(func() {
		if r.Close(); r.inUse != 0 {
			t.Errorf("%d buffers leaked", r.inUse)
		}
		memory.Close()
	})
	return r
}

func (r *rig) Alloc(length int) (b *packet.Buffer) {
	const small = 256
	if r.inUse++; length > small {
		return r.keep(packet.NewBuffer(make([]byte, length)))
	}
	if len(r.spare) == 0 {
		r.spare = append(r.spare, r.keep(packet.NewBuffer(make([]byte, small))))
	}
	b, r.spare = r.spare[len(r.spare)-1], r.spare[:len(r.spare)-1]
	b.SetLen(length)
	b.SetOffload(packet.Offload{})
	return b
}

// AllocAll works for every other size of burst, so that tests take both ways.
func (r *rig) AllocAll(into []*packet.Buffer, length int) bool {
	if len(into)%2 == 0 {
		return false
	}
	for i := range into {
		into[i] = r.Alloc(length)
	}
	return true
}

// keep holds on to a buffer, as the collector does not see the pipeline's memory.
func (r *rig) keep(b *packet.Buffer) *packet.Buffer {
	r.kept = append(r.kept, b)
	return b
}

func (r *rig) Free(buffers []*packet.Buffer) {
	if r.inUse -= len(buffers); r.sent == nil {
		r.spare = append(r.spare, buffers...)
	}
}

func (r *rig) Send(port datapath.PortID, frames []*packet.Buffer, _ packet.Survey) {
	if r.sent != nil {
		for _, b := range frames {
			r.sent[port] = append(r.sent[port], b.Bytes())
		}
	}
	r.Free(frames)
}

func (r *rig) receive(frames ...[]byte) {
	var room [packet.MaxBurst]*packet.Buffer
	for i, frame := range frames {
		room[i] = r.Alloc(len(frame))
		copy(room[i].Bytes(), frame)
	}
	r.Receive(inPort, room[:len(frames)])
}

func command[T any](r *rig, kind datapath.Kind, message T, terms ...flow.Term) {
	words := datapath.WordsOf[T](1) + datapath.WordsOf[flow.Term](len(terms))
	header, rest := datapath.Split[T](r.toWorker.Reserve(kind, words, r.shared.CommandTail.Load()))
	*header = message
	copy(datapath.SliceOf[flow.Term](rest, len(terms)), terms)
	r.toWorker.Publish()
	r.SetTime(r.parked.restUntil)
	r.ApplyCommands()
}

func (r *rig) install(key, mask *flow.Key, actions ...datapath.Action) datapath.FlowID {
	code, err := new(datapath.Compiler).Compile(actions)
	if err != nil {
		r.t.Fatal(err)
	}
	id, terms := datapath.FlowID(len(r.programs)+datapath.BlockSize), flow.AppendTerms(nil, key, mask)
	r.Serve(datapath.PortID(key.InPort.Get()))
	r.programs[id] = r.top
	r.top += datapath.ProgramRef(copy(r.memory.Programs[r.top:], code))
	command(r, datapath.KindInstall, datapath.InstallMessage{
		Origin: key.Words()[flow.WordInPort], ID: id, Serial: uint32(id), Program: r.programs[id], Terms: uint32(len(terms)),
	}, terms...)
	return id
}

// installAll gives every packet of an origin the same actions.
func (r *rig) installAll(port datapath.PortID, recircID uint32, actions ...datapath.Action) datapath.FlowID {
	var key flow.Key
	key.Words()[flow.WordInPort] = flow.Origin(uint32(port), recircID)
	return r.install(&key, &flow.Key{}, actions...)
}

func (r *rig) nextMiss() (ticket datapath.Ticket, key flow.Key, ok bool) {
	if !r.missRing.Ready() {
		return 0, key, false
	}
	_, message := r.missRing.Next()
	miss, words := datapath.Split[datapath.MissMessage](message)
	datapath.GetKey(words, &key)
	defer r.missRing.Done()
	return miss.Ticket, key, true
}

func (r *rig) counted(id datapath.FlowID) datapath.Counters {
	return r.shared.Records.Counted(id, uint32(id))
}

func (r *rig) drops(reason datapath.DropReason) uint64 { return r.shared.Ports[inPort].Drops[reason] }

// spec describes a frame for an independent encoder, whose checksums are the expected ones.
type spec struct {
	ipv6     bool
	proto    layers.IPProtocol
	vlan     uint16
	dstMAC   byte
	src, dst byte // the last bytes of the addresses
	tos, ttl uint8
	dstPort  uint16
	payload  []byte
}

func (s spec) frame(t testing.TB) []byte {
	eth := &layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, s.dstMAC}}
	stack, ethType := []gopacket.SerializableLayer{eth}, &eth.EthernetType
	if s.vlan != 0 {
		tag := &layers.Dot1Q{VLANIdentifier: s.vlan}
		eth.EthernetType, stack, ethType = layers.EthernetTypeDot1Q, append(stack, tag), &tag.Type
	}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv4{Version: 4, TOS: s.tos, TTL: s.ttl, Protocol: s.proto, SrcIP: net.IP{10, 0, 0, s.src}, DstIP: net.IP{10, 0, 0, s.dst}}
	if *ethType = layers.EthernetTypeIPv4; s.ipv6 {
		*ethType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{Version: 6, TrafficClass: s.tos, HopLimit: s.ttl, NextHeader: s.proto, SrcIP: net.IP{0x20, 15: s.src}, DstIP: net.IP{0x20, 15: s.dst}}
	}
	stack = append(stack, ip)
	var err error
	switch s.proto {
	case layers.IPProtocolTCP:
		tcp := &layers.TCP{SrcPort: 7, DstPort: layers.TCPPort(s.dstPort)}
		stack, err = append(stack, tcp), tcp.SetNetworkLayerForChecksum(ip)
	case layers.IPProtocolUDP:
		udp := &layers.UDP{SrcPort: 7, DstPort: layers.UDPPort(s.dstPort)}
		stack, err = append(stack, udp), udp.SetNetworkLayerForChecksum(ip)
	case layers.IPProtocolSCTP:
		stack = append(stack, &layers.SCTP{SrcPort: 7, DstPort: layers.SCTPPort(s.dstPort)})
	}
	// Long enough that the encoder adds no padding.
	stack = append(stack, gopacket.Payload(append(make([]byte, 32), s.payload...)))
	out := gopacket.NewSerializeBuffer()
	if err == nil {
		err = gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func keyOf(frame []byte) *flow.Key {
	var key flow.Key
	key.Extract(frame, 1)
	key.InPort.Set(inPort)
	return &key
}
