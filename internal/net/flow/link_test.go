package flow

import (
	"math/rand/v2"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func TestFramesThatAgreeHaveOneMaskedKey(t *testing.T) {
	rng, agreed := rand.New(rand.NewPCG(1, 0)), map[bool]int{}
	const ipv4 = "0800 4500 001c 0000 0000 4011 0000" + testV4 + testUDP
	texts := []string{"8100 0064" + ipv4, "8100 0064 0024 aaaa03000000" + ipv4}
	for _, c := range extractCases {
		if len(testFrame(t, c.frame)) >= LinkLen {
			texts = append(texts, c.frame)
		}
	}
	for step := range 20_000 {
		var mask Key
		for range rng.IntN(4) {
			mask.Words()[[]Word{WordEthDst, WordEthType, WordEthType, WordVLANTPID, WordIP}[rng.IntN(5)]] = rng.Uint64()
		}
		text := texts[rng.IntN(len(texts))]
		frames := [][]byte{testFrame(t, text), testFrame(t, text)}
		frames[1][rng.IntN(min(30, len(frames[1])))] ^= 1 << rng.IntN(8)
		if !mask.Link().Agree([]*packet.Buffer{packet.NewBuffer(frames[0]), packet.NewBuffer(frames[1])}) {
			continue
		}
		var keys [2]Key
		vlans := 1 + rng.IntN(MaxVLANs)
		for i := range keys {
			keys[i].Extract(frames[i], vlans)
			for word, bits := range mask.Words() {
				keys[i].Words()[word] &= bits
			}
		}
		if agreed[text == texts[0]]++; keys[0] != keys[1] {
			t.Fatalf("step %d: %x and %x agree, but their keys differ under %x", step, frames[0], frames[1], mask.Words()[:WordMPLS])
		}
	}
	if agreed[true] == 0 || agreed[false] == 0 {
		t.Errorf("%d tagged and %d other pairs agreed; want some of each", agreed[true], agreed[false])
	}
}
