package device

import (
	"net"
	"sync/atomic"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func systemPort(name string) datapath.PortConfig {
	return datapath.PortConfig{Name: name, Type: datapath.System}
}

func (r rig) veths(name string) (a, b *port) {
	ip(r, "link add "+name+"a up type veth peer name "+name+"b")
	ip(r, "link set "+name+"b up")
	r.Cleanup(func() { ip(r, "link del "+name+"a") })
	return r.open(systemPort(name + "a")), r.open(systemPort(name + "b"))
}

func TestSystemPortsCarryFramesAndTags(t *testing.T) {
	r := kernelRig(t)
	a, b := r.veths("carry")
	r.carries(a, b, 0, tcpFrame(60), tagged(tcpFrame(1514), packet.EthVLAN), tagged(tagged(tcpFrame(99), packet.EthVLAN), packet.EthQinQ))
	r.carries(a, b, 0, tagged(tcpFrame(1514), packet.EthQinQ), tcpFrame(60),
		tagged(tagged(tcpFrame(1514), packet.EthVLAN), packet.EthQinQ), tagged(tagged(tcpFrame(1514), packet.EthVLAN), packet.EthVLAN))
	r.carries(b, a, 0, tcpFrame(61)) // and not a's own frames
	r.carriesOffloads(a, b)

	for name, d := range map[string]Device{"carrya": a, "carryb": b} {
		applied, err := d.Update(datapath.PortConfig{Name: name, Type: datapath.System, MTU: 9000})
		if !applied || err != nil || d.Shape().MTU != 9000 {
			t.Fatalf("Update gave %v, %v and MTU %d", applied, err, d.Shape().MTU)
		}
	}
	r.carries(a, b, 0, tcpFrame(9014), tcpFrame(64), tcpFrame(3000))
}

func TestARefusedFrameCostsOnlyItself(t *testing.T) {
	r := kernelRig(t)
	a, b := r.veths("bad")
	ip(t, "link set badb mtu 1000") // so that the socket refuses one frame, and the device another
	frames := []*packet.Buffer{r.buffer(tcpFrame(1200)), r.buffer(tcpFrame(60)), r.buffer(tcpFrame(4000)), r.buffer(tcpFrame(62))}
	if sent := a.Send(r.Thread, 0, frames); sent != 2 || frames[2].Len()+frames[3].Len() != 5200 {
		t.Fatalf("%d frames count as sent", sent)
	}
	if got := r.receive(b, 0, 2); got[1].Len() != 62 || a.Statistics()["tx_errors"] != 1 {
		t.Errorf("the second frame has %d bytes; statistics are %v", got[1].Len(), a.Statistics())
	}
}

func TestKernelPathAllocatesNothing(t *testing.T) {
	r := kernelRig(t)
	a, b := r.veths("alloc")
	r.allocatesNothing(a, b)
}

func (r rig) allocatesNothing(from, to Device) {
	frame, burst := tcpFrame(5000), make([]*packet.Buffer, packet.MaxBurst)
	if !from.Shape().Segments {
		frame = tcpFrame(1000)
	}
	allocations := testing.AllocsPerRun(2000, func() { // so many that link events, handled meanwhile, round down
		burst[0] = r.Alloc(len(frame))
		copy(burst[0].Bytes(), frame)
		burst[0].AcceptOffload(1000)
		r.Free(burst[from.Send(r.Thread, 0, burst[:1]):1])
		r.Free(burst[:to.Receive(r.Thread, 0, burst)])
	})
	if allocations != 0 {
		r.Errorf("%v allocations for each frame", allocations)
	}
}

func TestSystemPortFollowsItsDevice(t *testing.T) {
	ip(t, "link add follow up type veth peer name peer")
	var changes atomic.Int32
	d, err := Open(systemPort("follow"), Options{Changed: func() { changes.Add(1) }})
	must(t, err)
	defer d.Close(false)
	ip(t, "link set peer up")
	ip(t, "link set follow mtu 1400")
	eventually(t, "the events", func() bool { return changes.Load() > 0 && d.Shape().MTU == 1400 })
	if s := d.Status(); !s.LinkUp || !s.AdminUp || s.LinkResets != 1 || s.Speed != 10e9 || !s.FullDuplex || s.Details["driver_name"] != "veth" {
		t.Errorf("status is %+v", s)
	}
	ip(t, "link del follow")
	if !d.Status().Gone {
		t.Error("the device is not gone")
	}
}

func TestTapOutlivesAForwarderButNotItsPort(t *testing.T) {
	r := kernelRig(t)
	config := datapath.PortConfig{Name: "inner", Type: datapath.Internal, MTU: 2000, MAC: [6]byte{2, 0, 0, 0, 0, 9}}
	tap := r.open(config)
	must(t, tap.SetAdminUp(true))
	ip(t, "addr add 198.51.100.1/24 dev inner")
	must(t, tap.Close(true))

	tap = r.open(config)
	device, err := net.InterfaceByName("inner")
	must(t, err)
	if addresses, _ := device.Addrs(); len(addresses) != 1 || tap.Status().MAC != config.MAC || tap.Status().MTU != 2000 {
		t.Errorf("reopened with addresses %v and status %+v", addresses, tap.Status())
	}
	r.refuses(config, "another program")
	r.refuses(systemPort("inner"), "same device")

	must(t, tap.Close(false))
	if _, err := net.InterfaceByName("inner"); err == nil {
		t.Error("the device outlived its port")
	}
}

func TestKernelPortErrorsNameTheRemedy(t *testing.T) {
	r := kernelRig(t)
	r.refuses(systemPort("absent"), "could not open network device absent (No such device)", "create it")
	r.refuses(systemPort("lo"), "Ethernet")
	r.refuses(datapath.PortConfig{Name: "lo", Type: datapath.Internal}, "another kind")
	r.refuses(datapath.PortConfig{Name: "tap%d", Type: datapath.Tap}, "cannot name")
	r.refuses(datapath.PortConfig{Name: "sixteen-letters!", Type: datapath.Tap}, "15 bytes")
	r.refuses(datapath.PortConfig{Name: "tiny", Type: datapath.Tap, MTU: 5}, "mtu_request")
	if _, err := net.InterfaceByName("tiny"); err == nil {
		t.Error("a port that failed left its device")
	}
}

func TestDummyGoesDownWhenTold(t *testing.T) {
	r := kernelRig(t)
	d := r.open(datapath.PortConfig{Name: "d", Type: datapath.Dummy, MTU: 9000})
	r.send(d, 0, r.buffer(tcpFrame(60)))
	must(t, d.SetAdminUp(false))
	if s := d.Status(); s.LinkUp || s.LinkResets != 1 || d.Shape().MTU != 9000 {
		t.Errorf("status is %+v", s)
	}
}
