package device

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/xdp"
)

// xdpVeths opens both ends of a veth pair.
func (r rig) xdpVeths(name string, config datapath.PortConfig) (a, b *port) {
	ip(r, "link add "+name+"a up numrxqueues 2 numtxqueues 2 type veth peer name "+name+"b numrxqueues 2 numtxqueues 2")
	ip(r, "link set "+name+"b up")
	r.Cleanup(func() { ip(r, "link del "+name+"a") })
	config.Name = name + "a"
	a = r.open(config)
	config.Name = name + "b"
	return a, r.open(config)
}

func TestAFXDPCarriesFramesInEveryMode(t *testing.T) {
	for mode, want := range map[string]string{"": "native", "generic": "generic"} {
		t.Run(want, func(t *testing.T) {
			r := kernelRig(t)
			a, b := r.xdpVeths("x"+want, datapath.PortConfig{Type: datapath.AFXDPNoPMD, XDPMode: mode, AlwaysWake: mode != ""})
			if got := a.Status().Details["xdp-mode"]; got != want {
				t.Errorf("the mode is %q", got)
			}
			for n := range 3000 { // round all rings
				r.carries(a, b, 0, tcpFrame(60+n%1400), tagged(tcpFrame(1514), packet.EthVLAN), tagged(tcpFrame(99), packet.EthQinQ))
			}
			r.carries(b, a, 0, tcpFrame(61))
			r.allocatesNothing(a, b)
		})
	}
}

func TestAFXDPReadsEveryQueueOfItsDevice(t *testing.T) {
	r := pmdRig(t)
	a, b := r.xdpVeths("xq", datapath.PortConfig{Type: datapath.AFXDP, RxQueues: 5})
	if shape := b.Shape(); shape.RxQueues != 2 || shape.TxQueues != 2 {
		t.Fatalf("the shape is %+v", shape)
	}
	r.carries(a, b, 1, tcpFrame(70))
	_, err := b.Update(datapath.PortConfig{Name: "xqb", Type: datapath.AFXDP})
	must(t, err)
	r.send(a, 0, r.buffer(tcpFrame(71)))
	r.send(a, 1, r.buffer(tcpFrame(72)))
	r.receive(b, 0, 2)
	r.allocatesNothing(a, b)

	ip(t, "link set xqa mtu 3000")
	ip(t, "link set xqb mtu 3000")
	for _, d := range []*port{a, b} {
		eventually(t, "the port to follow its device", func() bool { return d.Device.(Tended).Tend(Needs{}, false) })
	}
	r.carries(a, b, 0, tcpFrame(3014))
}

func TestAFXDPGoesOnAfterARefusedChange(t *testing.T) {
	r := kernelRig(t)
	a, b := r.xdpVeths("xr", datapath.PortConfig{Type: datapath.AFXDPNoPMD})
	for _, config := range []datapath.PortConfig{{XDPMode: "native-with-zerocopy"}, {MTU: 9000}} {
		config.Name, config.Type = "xra", datapath.AFXDPNoPMD
		if _, err := a.Update(config); err == nil {
			t.Errorf("a veth took %+v", config)
		}
		r.carries(a, b, 0, tcpFrame(60))
	}
	for name, d := range map[string]Device{"xra": a, "xrb": b} {
		_, err := d.Update(datapath.PortConfig{Name: name, Type: datapath.AFXDPNoPMD, MTU: 3000})
		must(t, err)
	}
	r.carries(b, a, 0, tcpFrame(3014), tcpFrame(60))
}

func TestAdoptedSocketsKeepTheFramesThatWait(t *testing.T) {
	r := kernelRig(t)
	a, b := r.xdpVeths("xl", datapath.PortConfig{Type: datapath.AFXDPNoPMD})
	r.carries(b, a, 0, tcpFrame(60))
	r.carries(a, b, 0, tcpFrame(60))
	r.send(a, 0, r.buffer(tcpFrame(80)))

	d := b.Device.(*afxdp)
	adopted, err := xdp.Adopt(func(role string) int {
		fd, err := unix.Dup(d.Lend()[role])
		must(t, err)
		return fd
	})
	must(t, err)
	old := d.open.Load()
	old.Close()
	must(t, d.use(adopted, old.plan))
	if got := r.receive(b, 0, 1); got[0].Len() != 80 {
		t.Errorf("the frame has %d bytes", got[0].Len())
	}
	r.carries(b, a, 0, tcpFrame(61))
	r.carries(a, b, 0, tcpFrame(62))
}
