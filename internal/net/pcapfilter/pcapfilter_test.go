package pcapfilter_test

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/net/bpf"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk/libpcap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfilter"
	"github.com/dpdkswitchd/dpdkswitchd/internal/testkit/flowtest"
)

func TestMatchesAgreesWithAnotherMachine(t *testing.T) {
	for _, expression := range []string{
		"udp", "tcp dst port 80", "ip and net 10.0.1.0/24", "ip6 or arp", "vlan and ip", "less 100", "ip[6:2] & 0x3fff != 0",
		"ip[2:2] - (ip[0] & 0xf) * 4 > 100", "(len / 4) % 3 = 1", "ether[5] ^ ether[11] = 0", "ip[19] << 2 | 1 >= ip[15] + 7 >> 1",
	} {
		program, err := libpcap.Compile(expression)
		if err != nil {
			t.Fatal(err)
		}
		var decoded []bpf.Instruction
		for _, in := range program {
			decoded = append(decoded, bpf.RawInstruction{Op: in.Op, Jt: in.IfTrue, Jf: in.IfFalse, K: in.K}.Disassemble())
		}
		twin, err := bpf.NewVM(decoded)
		if err != nil {
			t.Fatal(err)
		}
		source, rng, verdicts := flowtest.New(1), rand.New(rand.NewPCG(1, 1)), map[bool]int{}
		for range 1000 {
			frame := source.Frame()
			if rng.IntN(4) == 0 {
				frame = frame[:rng.IntN(len(frame))]
			}
			kept, _ := twin.Run(frame)
			if verdicts[kept > 0]++; pcapfilter.Matches(program, frame) != (kept > 0) {
				t.Fatalf("%s: frame %x: want %t", expression, frame, kept > 0)
			}
		}
		if len(verdicts) != 2 {
			t.Errorf("%s: the frames do not test it: %v", expression, verdicts)
		}
	}
}

// FuzzMatches checks that any program ends, and reads nothing but its frame.
func FuzzMatches(f *testing.F) {
	f.Add([]byte("\x28\x00\x00\x00\x0c\x00\x00\x00\x16\x00\x00\x00\x00\x00\x00\x00"), make([]byte, 14))
	f.Fuzz(func(t *testing.T, code, frame []byte) {
		program := make([]pcapfilter.Instruction, len(code)/8)
		if _, err := binary.Decode(code, binary.LittleEndian, program); err != nil {
			t.Fatal(err)
		}
		padded := slices.Concat(frame, []byte{0xff, 0xff, 0xff, 0xff})
		if pcapfilter.Matches(program, frame) != pcapfilter.Matches(program, padded[:len(frame)]) {
			t.Error("the verdict depends on what lies behind the frame")
		}
	})
}
