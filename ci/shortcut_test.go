package ci

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/shortcut"
)

// whileFrozen calls f while the forwarder is stopped, so that only the kernel can forward.
func whileFrozen(s *harness.Switch, f func()) {
	for _, pid := range s.Pids() {
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); slices.Contains(strings.Split(string(command), "\x00"), "forwarder") {
			_ = syscall.Kill(pid, syscall.SIGSTOP) // if it has ended, nothing is forwarded
			defer func() { _ = syscall.Kill(pid, syscall.SIGCONT) }()
			harness.Eventually(s.T, "the forwarder to stop", func() bool {
				threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
				return !slices.ContainsFunc(threads, func(thread os.DirEntry) bool {
					status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/status", pid, thread.Name()))
					return !strings.Contains(string(status), "(stopped)")
				})
			})
			f()
			return
		}
	}
	s.T.Fatal("no forwarder runs")
}

// tcxPrograms counts the programs on a device's ingress.
func tcxPrograms(s *harness.Switch, name string) (count int) {
	s.Do(func() error {
		device, err := net.InterfaceByName(name)
		if err != nil {
			return err
		}
		found, err := link.QueryPrograms(link.QueryOptions{Target: device.Index, Attach: ebpf.AttachTCXIngress})
		if err == nil {
			count = len(found.Programs)
		}
		return err
	})
	return count
}

// bulk sends numbered large segments of one connection from port 1 to port 2.
type bulk struct {
	*harness.Switch
	in, out     *harness.Wire
	sent, bytes int
	shape       harness.TCP
}

func startBulk(t *testing.T) *bulk {
	t.Parallel()
	return addBulk(harness.Start(t))
}

func addBulk(s *harness.Switch) *bulk {
	s.AddBridge("br0")
	b := &bulk{Switch: s, in: s.AddWire("br0", "p1", 1), out: s.AddWire("br0", "p2", 2)}
	s.AddFlows("br0", "in_port=1,actions=2")
	return b
}

func (b *bulk) send() {
	b.shape.Payload = binary.BigEndian.AppendUint32(make([]byte, 3000), uint32(b.sent))
	frame := b.shape.Frame()
	b.in.SendLarge(frame, len(frame)-len(b.shape.Payload)-20, 1400)
	b.sent, b.bytes = b.sent+1, b.bytes+len(frame)
}

// expect checks that the last frames sent arrive, in order, and returns the last.
func (b *bulk) expect(frames int) (frame []byte) {
	b.T.Helper()
	for want := b.sent - frames; want < b.sent; want++ {
		if frame = b.out.Receive(); int(binary.BigEndian.Uint32(frame[len(frame)-4:])) != want {
			b.T.Fatalf("got frame %d, want %d", binary.BigEndian.Uint32(frame[len(frame)-4:]), want)
		}
	}
	return frame
}

func (b *bulk) carry(frames int) []byte {
	b.T.Helper()
	for range frames {
		b.send()
	}
	return b.expect(frames)
}

// bypasses reports whether, after enough bulk to be noticed, a frame crosses without the forwarder.
func (b *bulk) bypasses() bool {
	b.T.Helper()
	b.carry(40)
	return b.nextBypasses()
}

func (b *bulk) nextBypasses() (crossed bool) {
	b.T.Helper()
	whileFrozen(b.Switch, func() {
		b.send()
		_, err := b.out.TryReceive(20 * time.Millisecond)
		crossed = err == nil
	})
	if !crossed {
		b.expect(1)
	}
	return crossed
}

func (b *bulk) enter() {
	b.T.Helper()
	harness.Eventually(b.T, "a short cut", b.bypasses)
}

// expectAllCounted checks that both ports have counted each frame once, and that no more arrive.
func (b *bulk) expectAllCounted() {
	b.T.Helper()
	rx, _ := b.Counters("br0", 1)
	_, tx := b.Counters("br0", 2)
	if want := (harness.PortCounters{Packets: b.sent, Bytes: b.bytes}); rx != want || tx != want {
		b.T.Errorf("received %+v and sent %+v, want %+v", rx, tx, want)
	}
	b.out.ExpectNothing()
}

func TestShortcutKeepsOrderAndCounts(t *testing.T) {
	b := startBulk(t)
	b.AddFlows("br0", "priority=40000,in_port=1,ip,nw_ttl=7,actions=2")
	b.shape.TTL = 7
	b.carry(1) // so that no such frame waits for its megaflow later
	b.shape.TTL = 0
	b.enter()
	// Rules change, and odd frames of the connection go to the worker, while others are under way.
	var done atomic.Bool
	defer harness.Eventually(t, "the last change", done.Load)
	go func() {
		defer done.Store(true)
		for i := range 10 {
			if _, err := b.TryOfctl("mod-flows", "--strict", "br0", fmt.Sprintf("in_port=1,actions=mod_dl_src:02:00:00:00:01:%02x,2", i)); err != nil {
				t.Error(err)
			}
		}
	}()
	odd := 1
	for ; !done.Load(); odd++ {
		for i := range 60 {
			b.shape.TTL = map[bool]uint8{true: 7}[i == 30]
			b.send()
		}
		b.expect(60)
	}
	b.enter()
	if frame := b.carry(1); frame[11] != 9 {
		t.Errorf("the frame is from %x", frame[6:12])
	}
	size := b.bytes / b.sent
	waitForFlow(b.Switch, fmt.Sprintf("n_packets=%d, n_bytes=%d,.* in_port=1 ", b.sent-odd, (b.sent-odd)*size))
	waitForFlow(b.Switch, fmt.Sprintf("n_packets=%d, n_bytes=%d,.*nw_ttl=7", odd, odd*size))
	b.expectAllCounted()
}

func TestIdleShortcutExpires(t *testing.T) {
	b := startBulk(t)
	b.enter()
	harness.Eventually(t, "the short cut to close", func() bool {
		time.Sleep(2100 * time.Millisecond) // each look is a frame, which renews the lease
		return !b.nextBypasses()
	})
	b.enter()
	waitForFlow(b.Switch, fmt.Sprintf("n_packets=%d,.* in_port=1 ", b.sent))
	b.expectAllCounted()
}

func TestShortcutServesMoreConnectionsThanItHasEntries(t *testing.T) {
	b := startBulk(t)
	b.enter()
	for port := range shortcut.MaxEntries + 100 {
		b.shape.SrcPort = 10_000 + port
		b.carry(14) // enough to be noticed
	}
	b.shape.SrcPort++
	b.enter() // once an entry has been given up
	waitForFlow(b.Switch, fmt.Sprintf("n_packets=%d,.* in_port=1 ", b.sent))
	b.expectAllCounted()
}

func TestShortcutClosesBeforeAChangeIsConfirmed(t *testing.T) {
	b := startBulk(t)
	b.AddWire("br0", "p3", 3)
	ofctl := func(args ...string) func() { return func() { b.Ofctl(args...) } }
	vsctl := func(args string) func() { return func() { b.Vsctl(strings.Fields(args)...) } }
	var capture *harness.Process
	for _, c := range []struct {
		name     string
		do, undo func()
		drops    bool
	}{
		{"a rule", ofctl("mod-flows", "br0", "in_port=1,actions=drop"), ofctl("mod-flows", "br0", "in_port=1,actions=2"), true},
		{"no-forward", ofctl("mod-port", "br0", "2", "no-forward"), ofctl("mod-port", "br0", "2", "forward"), true},
		{"no-receive", ofctl("mod-port", "br0", "1", "no-receive"), ofctl("mod-port", "br0", "1", "receive"), true},
		{"the MTU", vsctl("set Interface p2 mtu_request=1439"), vsctl("set Interface p2 mtu_request=1440"), true},
		{"a deleted output", vsctl("del-port p2"), func() { b.AddPort("br0", "p2", 2) }, true},
		{"an ingress policer", vsctl("set Interface p1 ingress_policing_rate=10000000"), vsctl("set Interface p1 ingress_policing_rate=0"), false},
		{"an egress policer", vsctl("set Port p2 qos=@q -- --id=@q create QoS type=egress-policer other_config:cir=1000000000 other_config:cbs=100000000"), vsctl("clear Port p2 qos"), false},
		{"a mirror", vsctl("set Bridge br0 mirrors=@m -- --id=@p get Port p3 -- --id=@m create Mirror name=m select_all=true output_port=@p"), vsctl("clear Bridge br0 mirrors"), false},
		{"a capture", func() { capture = startCapture(b.Switch, "-i", "p1", "udp") }, func() { capture.Kill() }, false},
	} {
		b.enter()
		c.do()
		before, _ := b.Counters("br0", 1)
		whileFrozen(b.Switch, func() {
			b.send()
			if _, err := b.out.TryReceive(20 * time.Millisecond); err == nil {
				t.Fatalf("a frame bypassed %s", c.name)
			}
		})
		if c.drops {
			harness.Eventually(t, "the frame to be counted", func() bool { rx, _ := b.Counters("br0", 1); return rx.Packets > before.Packets })
			b.out.ExpectNothing()
		} else if b.expect(1); b.bypasses() {
			t.Fatalf("frames bypass %s", c.name)
		}
		c.undo()
	}
	b.enter()
}

func TestShortcutOutlivesControlButNotItsPortOrForwarder(t *testing.T) {
	b := startBulk(t)
	b.enter()
	b.Daemon.Kill()
	b.enter()
	b.Launch()
	b.enter()
	b.Ofctl("mod-flows", "br0", "in_port=1,actions=mod_dl_src:02:00:00:00:01:09,2")
	if frame := b.carry(1); frame[11] != 9 {
		t.Errorf("after a restart and a change, the frame is from %x", frame[6:12])
	}

	detached := func() bool { return tcxPrograms(b.Switch, "p1") == 0 }
	b.Vsctl("del-port", "p1")
	harness.Eventually(t, "the program to go with its port", detached)
	b.AddPort("br0", "p1", 1)
	if b.enter(); detached() || tcxPrograms(b.Switch, "p2") != 0 {
		t.Error("just the port that receives bulk should have a program")
	}
	b.Daemon.Kill()
	killForwarder(b.Switch)
	harness.Eventually(t, "the program to go with the forwarder", detached)
	b.send()
	b.out.ExpectNothing()
}

func TestShortcutKeepsARuleFromIdling(t *testing.T) {
	b := startBulk(t)
	// It is tried again, as a busy machine may stall the sender for the whole timeout.
	harness.Eventually(t, "a rule to outlast its idle timeout", func() bool {
		b.AddFlows("br0", "priority=40000,idle_timeout=1,in_port=1,actions=2")
		b.enter()
		for start := time.Now(); time.Since(start) < 2500*time.Millisecond; time.Sleep(10 * time.Millisecond) {
			b.carry(1)
		}
		return strings.Contains(b.Ofctl("dump-flows", "br0"), "idle_timeout")
	})
}

func TestShortcutNeedsOnlyCapBPF(t *testing.T) {
	for _, extra := range []string{"", ",+bpf"} {
		t.Run("net_admin,net_raw"+extra, func(t *testing.T) {
			t.Parallel()
			s := &harness.Switch{Host: harness.NewHost(t)}
			s.Daemon = s.Start("setpriv", "--bounding-set=-all,+net_admin,+net_raw"+extra, harness.Binary(t), "run", "--rundir", s.Dir, "--db", s.Path("conf.db"))
			s.WaitForSocket(s.Daemon, "db.sock")
			b := addBulk(s)
			if extra != "" {
				b.enter()
				return
			}
			harness.Eventually(t, "the log to name the remedy", func() bool {
				b.carry(40)
				return strings.Contains(s.Daemon.Log(), "CAP_BPF")
			})
			if b.bypasses() || strings.Count(s.Daemon.Log(), "short cut") != 1 {
				t.Errorf("there is a short cut, or the log repeats itself:\n%s", s.Daemon.Log())
			}
		})
	}
}

// A real connection must have both its data and its acknowledgements in the kernel to go on without the forwarder.
func TestShortcutCarriesRoutedTCP(t *testing.T) {
	for name, c := range map[string][3]string{"ip": {"10.0.0.1", "10.0.0.2", "/24"}, "ipv6": {"fd00::1", "fd00::2", "/64"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t)
			s.AddBridge("br0")
			hosts := []*harness.Host{s.AddHost("br0", "p1", 1, c[0]+c[2]), s.AddHost("br0", "p2", 2, c[1]+c[2])}
			for i, host := range hosts {
				mac := fmt.Sprint("02:00:00:00:00:0", i+1)
				host.IP("link", "set", "eth0", "address", mac)
				host.IP("neighbour", "add", c[1-i], "lladdr", "02:00:00:00:00:99", "dev", "eth0")
				s.AddFlows("br0", fmt.Sprintf("in_port=%d,%s,actions=mod_dl_src:02:00:00:00:00:99,mod_dl_dst:%s,dec_ttl,%d", 2-i, name, mac, i+1))
			}
			startEcho(s, hosts[0], hosts[1], c[1]).enter()
		})
	}
}

// echo is a real connection whose far end sends everything back.
type echo struct {
	*harness.Switch
	conn net.Conn
}

func startEcho(s *harness.Switch, client, server *harness.Host, address string) echo {
	e := echo{Switch: s}
	serveEcho(server, address)
	client.Do(func() (err error) {
		e.conn, err = net.DialTimeout("tcp", net.JoinHostPort(address, "7"), harness.Patience)
		return err
	})
	s.T.Cleanup(func() { e.conn.Close() })
	return e
}

func (e echo) begin(size int) chan error {
	result := make(chan error, 1)
	_ = e.conn.SetDeadline(time.Now().Add(harness.Patience)) // the reader sees any failure
	go func() { _, _ = e.conn.Write(make([]byte, size)) }()  // likewise
	go func() { _, err := io.CopyN(io.Discard, e.conn, int64(size)); result <- err }()
	return result
}

func (e echo) enter() {
	const size = 2 << 20
	harness.Eventually(e.T, "TCP to flow without the forwarder", func() (flows bool) {
		err := <-e.begin(size)
		var result chan error
		whileFrozen(e.Switch, func() {
			result = e.begin(size)
			time.Sleep(100 * time.Millisecond)
			flows = len(result) > 0
		})
		if err != nil || <-result != nil {
			e.T.Fatal("the connection failed")
		}
		return flows
	})
}

func TestShortcutStandsInForTheTracker(t *testing.T) {
	for name, c := range map[string][3]string{"ip": {"10.0.0.1", "10.0.0.2", "/24"}, "ipv6": {"fd00::1", "fd00::2", "/64"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t)
			s.AddBridge("br0")
			client, server := s.AddHost("br0", "p1", 1, c[0]+c[2]), s.AddHost("br0", "p2", 2, c[1]+c[2])
			tcp := map[string]string{"ip": "tcp", "ipv6": "tcp6"}[name]
			s.AddFlows("br0", "priority=0,actions=normal", tcp+",actions=ct(zone=1,table=1)",
				"table=1,"+tcp+",in_port=1,ct_state=+new,tcp_flags=+syn,actions=ct(commit,zone=1,exec(set_field:5->ct_mark)),ct(commit,zone=2),2",
				"table=1,"+tcp+",ct_state=+est,ct_mark=5,actions=ct(zone=2,table=2)",
				"table=2,"+tcp+",in_port=1,ct_state=+est-rpl,actions=2", "table=2,"+tcp+",in_port=2,ct_state=+est+rpl,actions=1")
			client.Ping(c[1])
			e := startEcho(s, client, server, c[1])
			e.enter()

			// Far more than a window has gone round the tracker when a change brings the connection back to it.
			if err := <-e.begin(50 << 20); err != nil {
				t.Fatal(err)
			}
			s.Vsctl("set", "Interface", "p1", "ingress_policing_rate=100000000")
			if err := <-e.begin(2 << 20); err != nil {
				t.Fatal(err)
			}
			s.Vsctl("set", "Interface", "p1", "ingress_policing_rate=0")
			e.enter()
			harness.Eventually(t, "each stage to count each frame", func() bool {
				var counts [3]int
				for table, match := range []string{tcp, "ct_mark=5", ""} {
					_, _ = fmt.Sscanf(strings.SplitAfter(s.Ofctl("dump-aggregate", "br0", fmt.Sprintf("table=%d,%s", table, match)), "packet_count=")[1], "%d", &counts[table])
				}
				return counts[0] > 1000 && slices.Max(counts[:])-slices.Min(counts[:]) < 50 // but for the handshake
			})

			e.enter()
			s.Appctl("dpctl/flush-conntrack", "zone=2")
			whileFrozen(s, func() {
				result := e.begin(1)
				if time.Sleep(50 * time.Millisecond); len(result) > 0 {
					t.Error("the connection outlived a flush")
				}
			})
		})
	}
}
