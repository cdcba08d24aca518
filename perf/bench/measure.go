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

// ovsTunings are the settings of Open vSwitch's caches that matter for its speed.
var ovsTunings = []struct {
	name     string
	settings options
}{
	{"default", options{"emc-insert-inv-prob": "100", "smc-enable": "false"}},
	{"no EMC", options{"emc-insert-inv-prob": "0", "smc-enable": "false"}},
	{"SMC", options{"emc-insert-inv-prob": "0", "smc-enable": "true"}},
}

// best measures dpdkswitchd as it is, and Open vSwitch with each of its tunings.
func (s *subject) best(measure func() float64) (highest float64) {
	if !s.stock {
		return measure()
	}
	for _, tuning := range ovsTunings {
		s.set(tuning.settings)
		s.sleep(s.window / 4)
		if value := measure(); value > highest {
			highest, s.tuning = value, tuning.name
		}
	}
	return highest
}

// source is a port that receives the frames over and over, as fast as it is polled.
func (s *subject) source(number int, frames [][]byte) iface {
	path := s.path(fmt.Sprint(number, ".pcap"))
	s.check(pcapfile.Write(path, frames))
	return dpdkPort(number, "pcap", "infinite_rx=1,rx_pcap="+path)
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
	for i, before := 0, 0.0; i < longestWarmUp && s.err == nil; i++ {
		rate := s.sinkRate(bridge)
		if rate < 1.1*before {
			if !s.stock {
				return rate
			}
			break
		}
		before = rate
	}
	return s.best(func() float64 { return s.sinkRate(bridge) })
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
