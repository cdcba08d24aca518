package ci

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// addLinuxGuest is AddHost for a network stack behind vhost-user, with testpmd as its virtio driver.
func addLinuxGuest(s *harness.Switch, name string, ofport int, address string) *harness.Host {
	host := harness.NewHost(s.T)
	s.AddPort("br0", name, ofport, "type=dpdkvhostuser")
	host.Start("dpdk-testpmd", "--lcores=(0,1)@0", "--no-pci", "--no-huge", "--no-shconf", "--no-telemetry", "-m", "256",
		"--vdev=net_virtio_user0,queue_size=1024,path="+s.Path(name), "--vdev=net_tap0,iface=eth0", "--", "--total-num-mbufs=16384", "--rxd=1024", "--txd=1024")
	s.WaitFor("Interface", name, "link_state", "up")
	harness.Eventually(s.T, "the guest's device", func() bool {
		_, err := host.Try("ip", "link", "show", "eth0")
		return err == nil
	})
	host.AddAddress("eth0", address)
	return host
}

// connect returns the two ends of a TCP connection, or of a stream of datagrams.
func connect(from, to *harness.Host, protocol, address string) (sender, receiver net.Conn) {
	var listener net.Listener
	to.Do(func() (err error) {
		if protocol == "tcp" {
			listener, err = net.Listen(protocol, address)
			return err
		}
		socket, err := net.ListenPacket(protocol, address)
		if err != nil {
			return err
		}
		receiver = socket.(net.Conn)
		return socket.(*net.UDPConn).SetReadBuffer(4 << 20)
	})
	from.Do(func() (err error) {
		if sender, err = net.DialTimeout(protocol, address, harness.Patience); err == nil && listener != nil {
			defer listener.Close()
			receiver, err = listener.Accept()
		}
		return err
	})
	return sender, receiver
}

// wireRates sends to ports 5201 and on at once, and returns the rates at which their frames arrive, in Mbit/s.
// TCP sends as fast as it can, and UDP 120 Mbit/s.
func wireRates(from, to *harness.Host, protocol, address string, streams int, window time.Duration) (rates []float64) {
	const warmUp = 700 * time.Millisecond
	size, gap, wirePerByte := 1<<16, time.Duration(0), 1514.0/1448
	if protocol == "udp" {
		size, gap, wirePerByte = 1400, 96*time.Microsecond, 1442.0/1400
	}
	var running sync.WaitGroup
	defer running.Wait()
	received := make([]atomic.Int64, streams)
	for i := range received {
		sender, receiver := connect(from, to, protocol, fmt.Sprint(address, ":", 5201+i))
		defer sender.Close()
		defer receiver.Close()
		running.Go(func() {
			for payload, due, err := make([]byte, size), time.Now(), error(nil); err == nil; due = due.Add(gap) {
				time.Sleep(time.Until(due))
				_, err = sender.Write(payload)
			}
		})
		running.Go(func() {
			for buffer, n, err := make([]byte, size), 0, error(nil); err == nil; n, err = receiver.Read(buffer) {
				received[i].Add(int64(n))
			}
		})
	}
	time.Sleep(warmUp)
	began := time.Now()
	for i := range received {
		received[i].Store(0)
	}
	time.Sleep(window)
	for i := range received {
		rates = append(rates, float64(received[i].Load())*wirePerByte*8/1e6/time.Since(began).Seconds())
	}
	return rates
}

// BenchmarkQueueRates shapes real TCP and UDP. Two queues that are assured 30 and 50 Mbit/s
// compete with a third, of a better priority, for a port of 100. A fourth has a limit of 10.
// Last, the receiver sends through an ingress policer of 50 that has its default burst.
func BenchmarkQueueRates(b *testing.B) {
	for kind, add := range map[string]func(*harness.Switch, string, int, string) *harness.Host{
		"veth": func(s *harness.Switch, name string, ofport int, address string) *harness.Host {
			return s.AddHost("br0", name, ofport, address)
		},
		"guest": addLinuxGuest,
	} {
		for _, protocol := range []string{"tcp", "udp"} {
			b.Run(kind+"-"+protocol, func(b *testing.B) {
				s := harness.Start(b)
				s.AddBridge("br0")
				near, far := s.AddHost("br0", "near", 1, "10.0.0.1/24"), add(s, "far", 2, "10.0.0.2/24")
				s.AddFlows("br0", "priority=0,in_port=1,actions=2", "priority=0,in_port=2,actions=1")
				for i := range 3 {
					s.AddFlows("br0", fmt.Sprintf("in_port=1,%s,tp_dst=%d,actions=set_queue:%d,2", protocol, 5201+i, 1+i))
				}
				near.Ping("10.0.0.2")
				for b.Loop() {
					setQoS(s, "far", "type=linux-htb other_config:max-rate=100000000", "other_config:min-rate=1000000",
						"other_config:min-rate=30000000 other_config:priority=1", "other_config:min-rate=50000000 other_config:priority=1", "other_config:priority=0")
					for i, rate := range wireRates(near, far, protocol, "10.0.0.2", 3, 1500*time.Millisecond) {
						b.ReportMetric(rate, []string{"Mbit/s-of-30", "Mbit/s-of-50", "Mbit/s-of-20-left"}[i])
					}
					setQoS(s, "far", "type=linux-htb", "other_config:priority=0", "other_config:max-rate=10000000")
					b.ReportMetric(wireRates(near, far, protocol, "10.0.0.2", 1, 1500*time.Millisecond)[0], "Mbit/s-of-10-at-most")
					s.Vsctl("clear", "Port", "far", "qos", "--", "set", "Interface", "far", "ingress_policing_rate=50000", "ingress_policing_burst=0")
					b.ReportMetric(wireRates(far, near, protocol, "10.0.0.1", 1, 3*time.Second)[0], "Mbit/s-policed-to-50")
				}
			})
		}
	}
}
