package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfile"
)

// Frames enter on ports from 1, and leave on ports from firstSink.
const firstSink = 101

// source is a port that receives the frames over and over, as fast as it is polled.
func (s *subject) source(number int, frames [][]byte) iface {
	path := s.path(fmt.Sprint(number, ".pcap"))
	s.check(pcapfile.Write(path, frames))
	s.replayed += len(frames)
	return dpdkPort(number, "pcap", "infinite_rx=1,rx_pcap="+path)
}

// sources gives each list of frames a port.
func (s *subject) sources(lists [][][]byte) (ports []iface) {
	for i, frames := range lists {
		ports = append(ports, s.source(1+i, frames))
	}
	return ports
}

// sinkRate returns the millions of frames a second that leave by a bridge's
// sinks: the median of three parts of the window.
func (s *subject) sinkRate(bridge string) float64 {
	var rates [3]float64
	before, began := s.sent(bridge), time.Now()
	for i := range rates {
		s.sleep(s.window / time.Duration(len(rates)))
		count, now := s.sent(bridge), time.Now()
		rates[i] = float64(count-before) / now.Sub(began).Seconds() / 1e6
		before, began = count, now
	}
	if slices.Sort(rates[:]); rates[1] == 0 {
		s.check(errors.New("the switch forwards nothing"))
	}
	return rates[1]
}

// steadyRate is sinkRate once the caches are warm, which is when it stops rising.
func (s *subject) steadyRate(bridge string) float64 {
	const longestWarmUp = 10 // windows
	s.await("the first frame", func() bool { return s.sent(bridge) > 0 })
	rate := s.sinkRate(bridge)
	for i, before := 1, 0.0; i < longestWarmUp && s.err == nil && rate >= 1.1*before; i++ {
		before, rate = rate, s.sinkRate(bridge)
	}
	return s.bestAfter(rate, func() float64 { return s.sinkRate(bridge) })
}

// memif is a port for the generator, with a ring as long as a NIC's longest.
func (s *subject) memif(number int) (port iface, generatorSide string) {
	shared := fmt.Sprintf("socket-abstract=no,socket=%s,id=%d", s.path("memif"), number)
	return dpdkPort(number, "memif", "role=server,"+shared), fmt.Sprintf("net_memif%d,role=client,rsize=12,%s", number, shared)
}

// generate runs the generator, and decodes its result.
func (s *subject) generate(result any, args ...string) {
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--rx=") }) {
		args = append(slices.Clip(args), "--send-only")
	}
	out := s.execute(append([]string{s.binary, "pktgen", "--json", "--eal=--no-pci", fmt.Sprint("--core=", s.generator)}, args...)...)
	if s.err == nil {
		s.check(json.Unmarshal(out, result))
	}
}
