package megaflow

import (
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// walker runs actions on a key. It follows only what the key shows, which is enough to tell wrong actions from right.
type walker struct {
	lookUp func(k *flow.Key, length int) []datapath.Action
	rig    *rig // for searches and packet-ins, or nil
	sent   []string
}

// walk returns what leaves the switch for a key, given the actions for each lookup.
func walk(key flow.Key, length int, lookUp func(*flow.Key) []datapath.Action) []string {
	w := walker{lookUp: func(k *flow.Key, _ int) []datapath.Action { return lookUp(k) }}
	w.run(key, length, "", lookUp(&key))
	return w.sent
}

// send returns what leaves the switch for a key, which the cache counts.
func (r *rig) send(key flow.Key, length int) []string {
	w := walker{lookUp: r.lookUp, rig: r}
	w.run(key, length, "", r.lookUp(&key, length))
	return w.sent
}

func (w *walker) run(k flow.Key, length int, headers string, actions []datapath.Action) {
	again := func(k flow.Key, id uint32) {
		k.RecircID.Set(id)
		w.run(k, length, headers, w.lookUp(&k, length))
	}
	for _, action := range actions {
		switch a := action.(type) {
		case datapath.Set:
			k.Words()[a.Word] = k.Words()[a.Word]&^a.Mask | a.Value
			if k.VLANTPID != (flow.U16{}) {
				k.VLANTCI.Set(k.VLANTCI.Get() | flow.VLANPresent)
			}
			if flow.NeedsIP.Holds(&k, nil) {
				k.SetTTL(k.IPTTL)
			}
		case datapath.DecTTL:
			k.SetTTL(k.IPTTL - a.By)
		case datapath.Output:
			w.sent = append(w.sent, fmt.Sprintf("%d %s %x", a.Port, headers, k.Words()[:flow.WordInPort]), fmt.Sprint(k.IPv6Dst))
		case datapath.Upcall:
			if in := new(xlate.PacketIn); w.rig != nil && w.rig.pipeline.PacketIn(a.Cookie, &k, nil, in) {
				w.sent = append(w.sent, fmt.Sprintf("packet-in %d %d %#x %x", in.Reason, in.Table, in.Cookie, in.Metadata.Sparse()))
			}
		case datapath.Hash:
			k.DPHash.Set(a.Basis + uint32(k.L4Src[1]) + uint32(k.IPv4Dst[3]))
			if a.Choices != "" {
				k.DPHash[3] = a.Choices[int(k.DPHash.Get())%len(a.Choices)]
			}
		case datapath.Recirculate:
			again(k, a.ID)
		case datapath.Spill:
			for _, term := range a.Words {
				k.Words()[term.Word] = k.Words()[term.Word]&^term.Mask | term.Value
			}
			for _, move := range a.Moves {
				move.Apply(&k)
			}
		case datapath.Search:
			again(w.rig.list.search(&a, k, length), a.Next)
		case datapath.Pick:
			w.rig.list.picks++
			hash := new(spread.Hasher).Hash(a.Recipe, []*flow.Packet{{Key: k}})[0]
			k.DPHash.Set(a.Rule.Choose(hash, a.Names))
			again(k, a.Next)
		case datapath.Clone:
			w.run(k, length, headers, a.Actions)
		case datapath.CheckLength:
			w.run(k, length, headers, map[bool][]datapath.Action{true: a.Larger, false: a.NotLarger}[length > int(a.Length)])
		case datapath.PushVLAN:
			k.InnerTPID, k.InnerVLANTCI = k.VLANTPID, k.VLANTCI
			k.VLANTPID.Set(a.TPID)
			k.VLANTCI.Set(a.TCI | flow.VLANPresent)
			length += packet.VLANLen
		case datapath.PopVLAN:
			k.VLANTPID, k.VLANTCI, k.InnerTPID, k.InnerVLANTCI = k.InnerTPID, k.InnerVLANTCI, flow.U16{}, flow.U16{}
			length -= packet.VLANLen
		case datapath.PushMPLS, datapath.PopMPLS, datapath.Drop:
			headers += fmt.Sprint(a)
		}
	}
}
