package device

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var runDir string

// TestMain runs the tests again in a network namespace of their own.
func TestMain(m *testing.M) {
	const marker = "DEVICE_TEST_NAMESPACE"
	if os.Getenv(marker) != "" {
		_ = os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0) // or there is no IPv6
		runDir, _ = os.MkdirTemp("", "device")                                           // or the tests that need it fail
		code := m.Run()
		os.RemoveAll(runDir)
		os.Exit(code)
	}
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), marker+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "tests in a network namespace:", err)
		os.Exit(1)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ip(t testing.TB, args string) {
	t.Helper()
	if out, err := exec.Command("ip", strings.Fields(args)...).CombinedOutput(); err != nil {
		t.Fatalf("ip %s: %v: %s", args, err, out)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

var startDPDK = sync.OnceValue(func() error {
	_, err := StartDPDK(datapath.EALSettings{Extra: "--no-pci"}, "", zap.NewNop())
	return err
})

// rig is a worker that the test itself plays.
type rig struct {
	testing.TB
	Thread
}

func kernelRig(t testing.TB) rig {
	r := rig{t, NewKernelThread()}
	t.Cleanup(r.Close)
	return r
}

// pmdRig also checks that the test leaves no buffer behind.
func pmdRig(t testing.TB) rig {
	must(t, startDPDK())
	runtime.LockOSThread()
	thread, err := NewPMDThread()
	must(t, err)
	t.Cleanup(func() {
		thread.Close()
		runtime.UnlockOSThread()
		leaked := 0
		for _, pool := range Pools() {
			leaked += pool.InUse
		}
		if leaked != 0 {
			t.Errorf("%d buffers are still in use", leaked)
		}
	})
	return rig{t, thread}
}

// port may be closed early.
type port struct {
	Device
	closed bool
}

func (p *port) Close(keep bool) error {
	if p.closed {
		return nil
	}
	p.closed = true
	return p.Device.Close(keep)
}

func (r rig) open(config datapath.PortConfig) *port {
	r.Helper()
	d, err := Open(config, Options{MostTxQueues: 2, RunDir: runDir})
	must(r, err)
	p := &port{Device: d}
	r.Cleanup(func() { must(r, p.Close(false)) })
	return p
}

func (r rig) refuses(config datapath.PortConfig, words ...string) {
	r.Helper()
	d, err := Open(config, Options{})
	if err == nil {
		r.Errorf("%+v opened (and closed: %v)", config, d.Close(false))
		return
	}
	r.Log(err)
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			r.Errorf("the error does not say %q: %v", word, err)
		}
	}
}

func (r rig) buffer(frame []byte) *packet.Buffer {
	r.Helper()
	b := r.Alloc(len(frame))
	if b == nil {
		r.Fatalf("no buffer for %d bytes", len(frame))
	}
	copy(b.Bytes(), frame)
	return b
}

func (r rig) send(d Device, queue int, frames ...*packet.Buffer) {
	r.Helper()
	if taken := d.Send(r.Thread, queue, frames); taken != len(frames) {
		r.Free(frames[taken:])
		r.Fatalf("the device took %d of %d frames", taken, len(frames))
	}
}

// receive returns copies on the Go heap of at least count frames.
func (r rig) receive(d Device, queue, count int) (frames []*packet.Buffer) {
	r.Helper()
	eventually(r, fmt.Sprint(count, " frames"), func() bool {
		var burst [packet.MaxBurst]*packet.Buffer
		got := burst[:d.Receive(r.Thread, queue, burst[:])]
		for _, b := range got {
			frames = append(frames, packet.NewBuffer(b.Bytes()))
			frames[len(frames)-1].SetOffload(b.Offload())
		}
		r.Free(got)
		return len(frames) >= count
	})
	return frames
}

// carries checks that frames sent on one device arrive unchanged on another.
func (r rig) carries(from, to Device, queue int, frames ...[]byte) {
	r.Helper()
	var buffers []*packet.Buffer
	for _, frame := range frames {
		buffers = append(buffers, r.buffer(frame))
	}
	r.send(from, queue, buffers...)
	got := r.receive(to, queue, len(frames))
	if !slices.EqualFunc(got, frames, func(b *packet.Buffer, frame []byte) bool { return bytes.Equal(b.Bytes(), frame) && !b.Offloaded() }) {
		r.Fatalf("%d frames arrived, unlike the %d sent; the first is %.200x", len(got), len(frames), got[0].Bytes())
	}
}

// carriesOffloads checks that unfinished frames arrive unfinished, and stand for the same wire frames.
func (r rig) carriesOffloads(from, to Device) {
	r.Helper()
	wire := func(b *packet.Buffer) (frames []byte) {
		_ = b.Cut(func(n int) *packet.Buffer { return packet.NewBuffer(make([]byte, n)) }, func(b *packet.Buffer) { frames = append(frames, b.Bytes()...) })
		return frames
	}
	for _, frame := range [][]byte{tcpFrame(200), tcpFrame(65000), tagged(tcpFrame(5000), packet.EthVLAN)} {
		b := r.buffer(frame)
		b.AcceptOffload(1000)
		want := wire(b)
		r.send(from, 0, b)
		if got := r.receive(to, 0, 1)[0]; got.Len() != len(frame) || !bytes.Equal(wire(got), want) || want == nil {
			r.Fatalf("an unfinished frame of %d bytes arrived with %d and %+v", len(frame), got.Len(), got.Offload())
		}
	}
}

// tcpFrame returns a frame of that length, whose TCP checksum is not set.
func tcpFrame(length int) []byte {
	frame := make([]byte, length)
	for i := range frame {
		frame[i] = byte(i * length)
	}
	copy(frame, "\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x08\x00"+
		"\x45\x00LL\x00\x01\x40\x00\x40\x06\x00\x00\xc0\x00\x02\x01\xc0\x00\x02\x02"+
		"\x00\x01\x00\x02seq.ack.\x50\x10\xff\xff\x00\x00\x00\x00")
	header := (*packet.IPv4)(frame[packet.EthernetLen:])
	header.SetTotalLen(length - packet.EthernetLen)
	header.Checksum().Set(packet.Sum(0).AddBytes(header[:]))
	return frame
}

func tagged(frame []byte, tpid uint16) []byte {
	return slices.Insert(frame, 12, binary.BigEndian.AppendUint32(nil, uint32(tpid)<<16|0x2005)...)
}
