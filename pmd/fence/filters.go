package fence

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Pass, in the tc_index of a frame that no packet socket has sent, lets it out.
const Pass = 0xd5d

// TagMark returns the socket mark that has the filter for outgoing frames push an outer
// VLAN tag. The kernel carries that tag beside the frame, so it counts towards no MTU.
func TagMark(tpid, tci uint16) uint32 { return uint32(tpid)<<16 | uint32(tci) }

// addTakeAll adds a filter in classic BPF, which needs no privilege beyond tc's. The library adds only eBPF.
func addTakeAll(attrs netlink.FilterAttrs) error {
	code, _ := binary.Append(nil, binary.NativeEndian, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: uint32(netlink.TC_ACT_STOLEN)}) // its size is fixed
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_BPF_OPS_LEN, nl.Uint16Attr(1))
	options.AddRtAttr(nl.TCA_BPF_OPS, code)
	options.AddRtAttr(nl.TCA_BPF_FLAGS, nl.Uint32Attr(nl.TCA_BPF_FLAG_ACT_DIRECT))
	request := nl.NewNetlinkRequest(unix.RTM_NEWTFILTER, unix.NLM_F_CREATE|unix.NLM_F_EXCL|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{
		Ifindex: int32(attrs.LinkIndex), Handle: attrs.Handle, Parent: attrs.Parent,
		Info: netlink.MakeHandle(attrs.Priority, nl.Swap16(attrs.Protocol)),
	})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bpf")))
	request.AddData(options)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// addExit adds the filter for outgoing frames. It must come first, or a frame could leave without its tag.
func addExit(attrs netlink.FilterAttrs) error {
	program, err := exitProgram()
	if errors.Is(err, os.ErrPermission) {
		return errors.New("the switch may load no eBPF; run it as root, or with CAP_BPF")
	} else if err != nil {
		return fmt.Errorf("load an eBPF program: %w", err)
	}
	if err := netlink.FilterReplace(&netlink.BpfFilter{FilterAttrs: attrs, Fd: program.FD(), Name: "dpdkswitchd", DirectAction: true}); err != nil {
		return fmt.Errorf("add a tc filter: %w; leave priority 1 of the device's egress filters free", err)
	}
	return nil
}

var exitProgram = sync.OnceValues(func() (*ebpf.Program, error) {
	const skbMark, skbTCIndex, skbSocket, socketFamily = 8, 44, 168, 4 // in struct __sk_buff and struct bpf_sock
	return ebpf.NewProgram(&ebpf.ProgramSpec{Name: "dsd_exit", Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, skbTCIndex, asm.Word),
		asm.JEq.Imm(asm.R2, Pass, "next"),
		asm.LoadMem(asm.R2, asm.R1, skbSocket, asm.DWord),
		asm.JEq.Imm(asm.R2, 0, "drop"),
		asm.LoadMem(asm.R2, asm.R2, socketFamily, asm.Word),
		asm.JNE.Imm(asm.R2, unix.AF_PACKET, "drop"),

		asm.LoadMem(asm.R3, asm.R1, skbMark, asm.Word),
		asm.Mov.Reg(asm.R2, asm.R3), asm.RSh.Imm(asm.R2, 16),
		asm.JEq.Imm(asm.R2, packet.EthQinQ, "tag"),
		asm.JNE.Imm(asm.R2, packet.EthVLAN, "next"),
		asm.Mov.Imm(asm.R4, 0).WithSymbol("tag"), asm.StoreMem(asm.R1, skbMark, asm.R4, asm.Word),
		asm.HostTo(asm.BE, asm.R2, asm.Half), asm.And.Imm(asm.R3, 0xffff),
		asm.FnSkbVlanPush.Call(),
		asm.JNE.Imm(asm.R0, 0, "drop"),

		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_UNSPEC)).WithSymbol("next"), asm.Return(),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_SHOT)).WithSymbol("drop"), asm.Return(),
	}})
})
