// Package libpcap compiles pcap filter expressions with the library that DPDK's
// own pcap driver uses. It keeps no state.
package libpcap

/*
#cgo LDFLAGS: -lpcap
#include <stdlib.h>
#include <pcap/pcap.h>
*/
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfilter"
)

// Compile returns the program for an expression about Ethernet frames.
func Compile(expression string) ([]pcapfilter.Instruction, error) {
	handle := C.pcap_open_dead(C.DLT_EN10MB, 1<<18)
	if handle == nil {
		return nil, errors.New("libpcap is out of memory")
	}
	defer C.pcap_close(handle)
	text := C.CString(expression)
	defer C.free(unsafe.Pointer(text))
	var program C.struct_bpf_program
	if C.pcap_compile(handle, &program, text, 1, C.PCAP_NETMASK_UNKNOWN) != 0 {
		return nil, fmt.Errorf("filter %q: %s; pcap-filter(7) has the syntax", expression, C.GoString(C.pcap_geterr(handle)))
	}
	defer C.pcap_freecode(&program)
	return slices.Clone(unsafe.Slice((*pcapfilter.Instruction)(unsafe.Pointer(program.bf_insns)), program.bf_len)), nil
}
