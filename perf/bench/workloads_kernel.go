package bench

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// The workloads here pass the kernel's own traffic through its devices.

func kernelWorkloads() []Workload {
	needsRoot := func(m machine) string { return unless(m.root, "needs root") }
	micros := func(name string) Metric { return Metric{Name: name, Unit: "µs", LowerIsBetter: true} }
	return []Workload{
		{Name: "veth-tcp", About: "one TCP connection between two namespaces, through veths and the firewall", missing: needsRoot, run: vethTCP,
			metrics: []Metric{{Name: "rate", Unit: "Gbit/s"}, {Name: "of a bare veth pair", Unit: "times"}}},
		{Name: "latency", About: "the median time between two net_tap ports, at 1,000 frames a second", missing: needsRoot, run: latency,
			metrics: []Metric{micros("first packet"), micros("cached packet")}},
	}
}

// host is a network namespace.
type host struct {
	*subject
	handle netns.NsHandle
}

func (s *subject) addHost() host {
	h := host{s, netns.None()}
	s.check(returnAfter(func() (err error) { h.handle, err = netns.New(); return err }))
	s.cleanups = append(s.cleanups, func() { h.handle.Close() })
	return h
}

func (h host) do(f func() error) {
	if h.err == nil {
		h.check(returnAfter(func() error {
			if err := netns.Set(h.handle); err != nil {
				return err
			}
			return f()
		}))
	}
}

// plug joins the host's eth0 to a device of another.
func (h host) plug(other host, name string) {
	other.do(func() error {
		return netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name, Flags: net.FlagUp, TxQLen: -1}, PeerName: "eth0", PeerNamespace: netlink.NsFd(h.handle), PeerTxQLen: -1})
	})
}

// spread lets the switch's threads, and this process's, run on any core, as they would on a host of containers.
func (s *subject) spread() {
	var all, control unix.CPUSet
	for _, core := range s.cores {
		all.Set(core)
	}
	control.Set(s.control)
	for _, process := range append(s.processes(), "/proc/self") {
		s.check(confine(process, &all))
	}
	s.cleanups = append(s.cleanups, func() { _ = confine("/proc/self", &control) }) // it worked before
}

func vethTCP(s *subject) []float64 {
	if s.stock {
		s.set(options{"userspace-tso-enable": "true"}) // or it passes no TCP between veths
	}
	s.addBridge(bridge)
	hosts := []host{s.addHost(), s.addHost(), s.addHost(), s.addHost()}
	for i, h := range hosts[:2] {
		h.plug(host{s, s.namespace}, fmt.Sprint("v", i))
		s.addPorts(bridge, iface{name: fmt.Sprint("v", i), number: 1 + i})
	}
	hosts[2].plug(hosts[3], "eth0")
	for i, h := range hosts {
		h.do(func() error { return giveAddress("eth0", fmt.Sprintf("10.0.0.%d/24", 1+i%2)) })
	}
	s.program(bridge, "arp,actions=flood", "tcp,actions=ct(table=1)",
		"table=1,tcp,in_port=1,ct_state=+trk+new,actions=ct(commit),output:2",
		"table=1,tcp,in_port=1,ct_state=+trk+est,actions=output:2", "table=1,tcp,in_port=2,ct_state=+trk+est,actions=output:1")
	s.spread()
	switched := s.best(func() float64 { return s.stream(hosts[0], hosts[1]) })
	return []float64{switched, switched / s.stream(hosts[2], hosts[3])}
}

// stream returns the Gbit/s of a connection to 10.0.0.2.
func (s *subject) stream(client, server host) float64 {
	var (
		listener net.Listener
		sender   net.Conn
		received atomic.Int64
	)
	if server.do(func() (err error) { listener, err = net.Listen("tcp4", "10.0.0.2:0"); return err }); s.err != nil {
		return 0
	}
	defer listener.Close()
	if client.do(func() (err error) {
		sender, err = net.DialTimeout("tcp4", listener.Addr().String(), time.Minute)
		return err
	}); s.err != nil {
		return 0
	}
	defer sender.Close()
	receiver, err := listener.Accept()
	if !s.check(err) {
		return 0
	}
	defer receiver.Close()
	repeat := func(move func([]byte) (int, error), moved *atomic.Int64) {
		for buffer, n, err := make([]byte, 128<<10), 0, error(nil); err == nil; n, err = move(buffer) {
			moved.Add(int64(n))
		}
	}
	go repeat(sender.Write, new(atomic.Int64))
	go repeat(receiver.Read, &received)
	s.sleep(s.window / 2)
	before, began := received.Load(), time.Now()
	s.sleep(s.window)
	return float64(received.Load()-before) * 8 / float64(time.Since(began))
}

func latency(s *subject) []float64 {
	s.addBridge(bridge)
	var sockets [2]int
	for i := range sockets {
		name := fmt.Sprint("tap", i)
		port := dpdkPort(1+i, "tap", "iface="+name)
		if s.stock { // net_tap wants as many receive queues as Open vSwitch has threads that send
			port.options["n_rxq"] = "2"
		}
		s.addPorts(bridge, port)
		sockets[i] = s.packetSocket(name)
	}
	// Each source address needs a megaflow of its own.
	s.program(bridge, "ip,in_port=1,actions=move:NXM_OF_IP_SRC[]->NXM_OF_IP_DST[],output:2")
	const sourceAt = 26
	frame, source := eachOnce(1)[0], uint32(0)
	median := func(step uint32) float64 {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		times, arrived := []float64{}, make([]byte, len(frame))
		for end := time.Now().Add(s.window); s.err == nil && (len(times) == 0 || time.Now().Before(end)); {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(time.Millisecond)}, nil) // waking early does no harm
			source += step
			binary.BigEndian.PutUint32(frame[sourceAt:], source)
			began := time.Now()
			s.check(exchange(sockets[0], sockets[1], frame, arrived))
			times = append(times, float64(time.Since(began))/float64(time.Microsecond))
		}
		if s.err != nil {
			return 0
		}
		slices.Sort(times)
		return times[len(times)/2]
	}
	median(1)
	return []float64{median(1), median(0)}
}

func exchange(from, to int, frame, arrived []byte) error {
	_, err := unix.Write(from, frame)
	for err == nil || errors.Is(err, unix.EINTR) {
		if _, err = unix.Read(to, arrived); err == nil {
			return nil
		}
	}
	if errors.Is(err, unix.EAGAIN) {
		err = io.ErrNoProgress
	}
	return fmt.Errorf("pass a frame through the switch: %w", err)
}

// packetSocket brings a device of the switch up, and returns a socket for its IPv4 frames.
func (s *subject) packetSocket(name string) (socket int) {
	host{s, s.namespace}.do(func() error {
		link, err := netlink.LinkByName(name)
		if err == nil {
			socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		}
		if err != nil {
			return err
		}
		s.cleanups = append(s.cleanups, func() { unix.Close(socket) })
		ipv4 := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP))
		return errors.Join(netlink.LinkSetUp(link), unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10}),
			unix.Bind(socket, &unix.SockaddrLinklayer{Protocol: ipv4, Ifindex: link.Attrs().Index}))
	})
	return socket
}
