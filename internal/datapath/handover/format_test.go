package handover

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"net"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

var store = flag.String("store", "", "write the sample conversation to this new `file`, for a new format")

// sampleKey has something in each part that format 1 names, whatever this version's layout is.
func sampleKey() (key flow.Key) {
	for _, part := range ourParts() {
		if at := slices.Index(partsOfFormat1, part.Name); at >= 0 {
			key.Bytes()[part.Offset], key.Bytes()[part.Offset+part.Size-1] = byte(at+1), byte(at+101)
		}
	}
	key.Words()[flow.WordLeaf] = uint64(resident.NewLeaf(0, 77, 0) & resident.ClassMask)
	return key
}

var partsOfFormat1 = []string{
	"eth_dst", "eth_src", "eth_type", "vlan_tci", "ip_proto", "ip_tos", "ip_ttl", "ip_frag", "ipv6_label", "ipv4_src", "ipv4_dst", "l4_src", "l4_dst",
	"tcp_flags", "in_port", "recirc_id", "ct_state", "ct_zone", "ct_mark", "pkt_mark", "dp_hash", "ipv6_src", "ipv6_dst", "vlan_tpid", "inner_tci",
	"inner_tpid", "mpls", "arp_sha", "arp_tha", "nd_target", "priority", "ct_label", "ct_proto", "ct_l4_src", "ct_l4_dst", "ct_ipv4_src", "ct_ipv4_dst",
	"ct_ipv6_src", "ct_ipv6_dst", "tun_id", "tun_ipv4_src", "tun_ipv4_dst", "tun_type", "tun_tos", "tun_ttl", "tun_opts_len", "tun_flags", "tun_udp_dst",
	"tun_ipv6_src", "tun_ipv6_dst", "tun_erspan", "tun_opts", "tun_opts_present", "metadata", "regs",
}

var (
	sampleBequest  = datapath.Bequest{MegaflowName: datapath.MegaflowName{ID: 300, Serial: 70_000}, Key: new(sampleKey()), Lapsed: true}
	samplePacket   = datapath.ParkedPacket{Key: sampleKey(), Frame: []byte("a frame"), Polled: true, Recirculations: 2, Searches: 3, Queue: 4, ChecksumStart: 34, ChecksumOffset: 16, SegmentSize: 1400}
	sampleLegacy   = datapath.Legacy{Megaflows: map[datapath.MegaflowName]datapath.Counters{sampleBequest.MegaflowName: {Packets: 4, Bytes: 400}}, Slots: map[resident.Slot]datapath.Counters{9: {Packets: 5, Bytes: 500}}}
	sampleMeter    = datapath.MeterCounters{In: datapath.Counters{Packets: 9, Bytes: 900}, Bands: [datapath.MaxMeterBands]datapath.Counters{1: {Packets: 1, Bytes: 100}}}
	sampleCounters = datapath.PortCounters{Rx: datapath.Counters{Packets: 1, Bytes: 2}, Tx: datapath.Counters{Packets: 3, Bytes: 4}, Drops: [datapath.NumDropReasons]uint64{datapath.DropNoPort: 5}}
)

// conversation has every message, with every member. Its descriptors are their indexes.
func conversation() []any {
	port := Port{
		MAC: [6]byte{2, 3, 4, 5, 6, 7}, MTU: 9000, IfIndex: 4, AdminUp: true, LinkUp: true, LinkResets: 3, Speed: 1e10, FullDuplex: true, Faults: 1, LastFault: "reset",
		FaultAt: 1e9, Details: map[string]string{"driver_name": "veth"}, Statistics: map[string]uint64{"rx_errors": 1 << 60}, RxQueues: 2, Node: 1,
	}
	var megaflows Megaflows
	megaflows.Add(sampleBequest)
	yielded := Yielded{
		Guests: []Guests{{Port: 7, Listener: []FD{0}, Guests: []Guest{{Conn: 1, Messages: []GuestMessage{{Request: 5, Payload: []byte{1, 2}, Files: []FD{2, 3}}}}}}},
		Queues: map[datapath.PortID][]Queue{7: {{ID: 1, Sent: Count{2, 3}, Dropped: 4}}},
	}
	yielded.Add(&samplePacket)
	settlement := Settlement{Relieved: true, Ports: map[datapath.PortID]PortCounts{7: PortCountsOf(sampleCounters)}, Totals: PortCountsOf(sampleCounters), Injected: 6, Upcalls: 7}
	settlement.SetMeter(8, sampleMeter)
	settlement.AddMegaflow(sampleBequest.MegaflowName, datapath.Counters{Packets: 1, Bytes: 100})
	settlement.AddSlot(9, resident.Count{Packets: 5, Bytes: 500})
	settlement.AddMegaflow(sampleBequest.MegaflowName, datapath.Counters{Packets: 3, Bytes: 300})
	config := datapath.PortConfig{Name: "vm", Type: datapath.VhostUser, MTU: 9000, Devargs: "net_null0", SocketPath: "/run/vm", RxQueues: 2}
	return []any{
		&Request{Do: Describe}, &Description{Format: 1, Ports: map[datapath.PortID]datapath.PortConfig{7: config}, DPDK: true, HugeBytes: map[int]uint64{1: 1 << 30}},
		&Request{Do: Lend, Ports: []datapath.PortID{7}}, &Loan{Port: port, Sharing: ByFiles, Files: []File{{"tap", 0}}}, &Loan{Sharing: ByGuests},
		&Request{Do: ListMegaflows}, &megaflows,
		&Request{Do: Release, Ports: []datapath.PortID{8}}, &Released{Ports: map[datapath.PortID]Port{8: port}},
		&Request{Do: Yield, Ports: []datapath.PortID{7, 8}}, &yielded, &Request{Do: Take},
		&Request{Do: Settle, Meters: []datapath.MeterID{8}}, &settlement,
	}
}

func emptyLike(message any) any { return reflect.New(reflect.TypeOf(message).Elem()).Interface() }

// meaning returns what a reader makes of a message.
func meaning(message any) []any {
	switch m := message.(type) {
	case *Megaflows:
		return []any{slices.Collect(m.All())}
	case *Yielded:
		return []any{m.Guests, m.Queues, m.Packets()}
	case *Settlement:
		return []any{m.Relieved, m.Ports[7].Counters(), m.Totals.Counters(), m.Injected, m.Upcalls, m.Meter(8), m.Legacy()}
	}
	return []any{message}
}

var comparison = []cmp.Option{cmp.Comparer(func(a, b flow.Key) bool { return *a.Words() == *b.Words() }), cmpopts.EquateEmpty()}

// The file is as the first version with a handover wrote it, and must never be written again.
func TestFormat1IsStillRead(t *testing.T) {
	if *store != "" {
		var all bytes.Buffer
		for _, message := range conversation() {
			parts, _, _ := encode(message)
			_, _ = parts.WriteTo(&all)
		}
		if err := os.WriteFile(*store, all.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	stored, err := os.Open("testdata/format1")
	if err != nil {
		t.Fatal(err)
	}
	defer stored.Close()
	var read []any
	for _, want := range conversation() {
		got := emptyLike(want)
		if files, err := decode(stored, got); err != nil || files != len(filesOf(want)) {
			t.Fatalf("a %T has %d descriptors, and the error %v", want, files, err)
		}
		if diff := cmp.Diff(meaning(want), meaning(got), comparison...); diff != "" {
			t.Errorf("a %T (-want +got):\n%s", want, diff)
		}
		read = append(read, meaning(got)...)
	}
	for _, want := range []any{[]datapath.Bequest{sampleBequest}, []*datapath.ParkedPacket{&samplePacket}, sampleCounters, sampleMeter, sampleLegacy} {
		if !slices.ContainsFunc(read, func(got any) bool { return cmp.Equal(want, got, comparison...) }) {
			t.Errorf("the conversation lacks %+v", want)
		}
	}
}

func TestEveryPartOfAKeyHasItsName(t *testing.T) {
	for field := range reflect.TypeFor[flow.Key]().Fields() {
		if field.Name != "_" && field.Tag.Get("part") == "" && field.Offset < uintptr(flow.WordLeaf)*wordSize {
			t.Errorf("flow.Key.%s would not reach the next forwarder; give it a tag", field.Name)
		}
	}
	for _, name := range partsOfFormat1 {
		if !slices.ContainsFunc(ourParts(), func(p Part) bool { return p.Name == name }) {
			t.Errorf("flow.Key has lost the part %q", name)
		}
	}
}

func TestKeysOfAnotherLayoutAreRead(t *testing.T) {
	var m Megaflows
	m.Layout = []Part{{"unknown", 0, 4}, {"l4_dst", 4, 2}, {"ipv4_src", 1600, 4}, {"eth_dst", 65000, 6}}
	m.number(1, 2, 0, 0, 2*(1+wordSize))
	m.next = append(m.next, 0, 9, 9, 9, 9, 0, 80, 9, 9, 200, 10, 0, 0, 1, 9, 9, 9, 9)
	m.number(99) // a later version's member
	m.end()
	want := []datapath.Bequest{{MegaflowName: datapath.MegaflowName{ID: 1, Serial: 2}, Key: &flow.Key{L4Dst: flow.U16{0, 80}, IPv4Src: flow.IPv4{10, 0, 0, 1}}}}
	if diff := cmp.Diff(want, slices.Collect(m.All()), comparison...); diff != "" {
		t.Error(diff)
	}
}

func TestDescriptorsArriveInTheirPlaces(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	var ends [2]Conn
	for i, fd := range pair {
		if ends[i].UnixConn, err = rights.Adopt[*net.UnixConn](fd, net.FileConn); err != nil {
			t.Fatal(err)
		}
		defer ends[i].Close()
	}
	var sent, got Loan
	for i := range rights.Most + 2 {
		fd, err := unix.Eventfd(uint(i+1), 0)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(fd)
		sent.Files = append(sent.Files, File{fmt.Sprint(i + 1), fd})
	}
	if err := ends[0].Send(&sent); err != nil {
		t.Fatal(err)
	}
	if err := ends[1].Receive(&got, Patience); err != nil || len(got.Files) != len(sent.Files) {
		t.Fatalf("%d descriptors came, and the error %v", len(got.Files), err)
	}
	for _, file := range got.Files {
		var count [8]byte
		if _, err := unix.Read(file.FD, count[:]); err != nil || fmt.Sprint(binary.NativeEndian.Uint64(count[:])) != file.Role {
			t.Errorf("descriptor %s holds %v: %v", file.Role, count, err)
		}
		unix.Close(file.FD)
	}
}

func FuzzMessages(f *testing.F) {
	messages := conversation()
	for i, message := range messages {
		parts, _, _ := encode(message)
		f.Add(uint8(i), bytes.Join(parts, nil))
	}
	f.Fuzz(func(_ *testing.T, kind uint8, data []byte) {
		message := emptyLike(messages[int(kind)%len(messages)])
		if _, err := decode(bytes.NewReader(data), message); err == nil {
			meaning(message)
		}
	})
}
