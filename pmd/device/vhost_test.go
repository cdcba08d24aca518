package device

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func vhostPort(path string) datapath.PortConfig {
	return datapath.PortConfig{Name: "vhost", Type: datapath.VhostUser, SocketPath: path}
}

func socketDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "vhost") // t.TempDir may be too long for a socket
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// guest connects a virtio_user device, which is also an ethdev with offloads.
func (r rig) guest(host Device, queues int, options ...string) *port {
	config := dpdkPort(fmt.Sprintf("net_virtio_user0,path=%s,queues=%d%s", host.Status().Details["socket"], queues, strings.Join(options, "")))
	config.RxQueues = queues
	guest := r.open(config)
	eventually(r, "the guest's queues", func() bool { return host.Status().LinkUp && host.Shape().TxQueues == queues })
	return guest
}

func TestGuestsComeAndGoWithTheirQueues(t *testing.T) {
	r := pmdRig(t)
	host := r.open(vhostPort(filepath.Join(socketDir(t), "s")))
	for _, queues := range []int{1, 4, 2} {
		guest := r.guest(host, queues)
		for queue := range queues {
			r.carries(guest, host, queue, tcpFrame(60), tcpFrame(1514))
			r.carries(host, guest, queue, tcpFrame(61), tcpFrame(1513))
		}
		must(t, guest.Close(false))
		eventually(t, "the link to go down", func() bool { return !host.Status().LinkUp })
	}
}

func TestGuestSendsUnfinishedFrames(t *testing.T) {
	r := pmdRig(t)
	host := r.open(vhostPort(filepath.Join(socketDir(t), "s")))
	guest := r.guest(host, 1)
	r.carriesOffloads(guest, host)
	r.allocatesNothing(guest, host)
}

// The rings' indexes wrap meanwhile. The heap must not grow: the guest shares it, and would hold
// its lock while it waits for the vhost library, which allocates, to take the new memory table.
func TestFramesOfAllKindsKeepTheirOrderThroughAGuest(t *testing.T) {
	for _, ring := range []string{"", ",mrg_rxbuf=0", ",in_order=0", ",packed_vq=1"} {
		t.Run(ring, func(t *testing.T) {
			r, rng := pmdRig(t), rand.New(rand.NewPCG(1, 0))
			host := r.open(vhostPort(filepath.Join(socketDir(t), "s")))
			guest := r.guest(host, 1, ring)
			for round := 0; round < 2500 && !t.Failed(); round++ {
				r.carriesMixture(rng, host, guest)
				r.carriesMixture(rng, guest, host)
			}
		})
	}
}

func (r rig) carriesMixture(rng *rand.Rand, from, to Device) {
	buffers, lengths := make([]*packet.Buffer, 1+rng.IntN(packet.MaxBurst)), []int{}
	for i := range buffers {
		lengths = append(lengths, 60+rng.IntN(40))
		if buffers[i] = r.buffer(tcpFrame(lengths[i])); rng.IntN(50) == 0 {
			buffers[i].AcceptOffload(0)
		}
	}
	r.send(from, 0, buffers...)
	const checksumAt = 50
	if got := r.receive(to, 0, len(lengths)); !slices.EqualFunc(got, lengths, func(b *packet.Buffer, length int) bool {
		want := tcpFrame(length)
		copy(want[checksumAt:checksumAt+2], b.Bytes()[checksumAt:])
		return bytes.Equal(b.Bytes(), want)
	}) {
		r.Errorf("%d frames arrived, unlike those sent, of lengths %v", len(got), lengths)
	}
}

func TestAGuestThatDoesNotReadFillsUp(t *testing.T) {
	r := pmdRig(t)
	host := r.open(vhostPort(filepath.Join(socketDir(t), "s")))
	r.guest(host, 1)
	eventually(t, "a full ring", func() bool {
		burst := make([]*packet.Buffer, packet.MaxBurst)
		for i := range burst {
			burst[i] = r.buffer(tcpFrame(60))
		}
		taken := host.Send(r.Thread, 0, burst)
		r.Free(burst[taken:])
		return taken == 0
	})
}

func TestGuestVanishesWhilePolled(t *testing.T) {
	r := pmdRig(t)
	host := r.open(vhostPort(filepath.Join(socketDir(t), "s")))
	burst := make([]*packet.Buffer, packet.MaxBurst)
	// No callback may wait for the collector while it holds a ring that a thread spins for.
	var collecting sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	collecting.Go(func() {
		for ctx.Err() == nil {
			runtime.GC()
		}
	})
	defer collecting.Wait()
	defer stop()
	for range 10 {
		guest, closed := r.guest(host, 1), make(chan error, 1)
		go func() { closed <- guest.Close(false) }()
		for host.Device.(*vhost).guest.Load() != nil {
			r.Free(burst[:host.Receive(r.Thread, 0, burst)])
			burst[0] = r.buffer(tcpFrame(60))
			r.Free(burst[host.Send(r.Thread, 0, burst[:1]):1])
		}
		must(t, <-closed)
	}
}

func TestVhostSocketErrorsNameTheRemedy(t *testing.T) {
	r, dir := pmdRig(t), socketDir(t)
	r.refuses(datapath.PortConfig{Type: datapath.VhostUserClient}, "vhost-server-path")
	r.refuses(vhostPort(dir+"/"+strings.Repeat("x", 108)), "too long")
	r.refuses(vhostPort(dir+"/absent/s"), "create the directory")
	must(t, os.WriteFile(dir+"/file", nil, 0o600))
	r.refuses(vhostPort(dir+"/file"), "no socket")

	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: dir + "/s"})
	must(t, err)
	r.refuses(vhostPort(dir+"/s"), "in use")
	other.SetUnlinkOnClose(false)
	must(t, other.Close())
	r.open(vhostPort(dir + "/s")) // over the stale socket
	r.refuses(datapath.PortConfig{Type: datapath.VhostUserClient, SocketPath: dir + "/s"}, "another port")
}
