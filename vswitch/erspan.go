package vswitch

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
)

// The options of ERSPAN. As in Open vSwitch, the index and the hardware ID are hexadecimal, with or without 0x.
var (
	keyERSPANVersion   = declareERSPAN("erspan_ver", flow.ERSPANVersion, 1, 2)
	keyERSPANIndex     = declareERSPAN("erspan_idx", flow.ERSPANIndex, 0, 0xfffff)
	keyERSPANDirection = declareERSPAN("erspan_dir", flow.ERSPANDirection, 0, 1)
	keyERSPANHardware  = declareERSPAN("erspan_hwid", flow.ERSPANHardware, 0, 0x3f)
)

func declareERSPAN(key string, part flow.ERSPANPart, low, high uint64) setting[tunnel.ERSPAN] {
	return declare(interfaceOptions, key, func(text string) (tunnel.ERSPAN, error) {
		if strings.EqualFold(text, "flow") {
			return tunnel.ERSPAN{FromFlow: part.Put(^uint32(0))}, nil
		}
		n, err := strconv.ParseUint(withoutHexPrefix(text), 16, 32)
		if err != nil || n < low || n > high {
			return tunnel.ERSPAN{}, fmt.Errorf(`use a hexadecimal number from %x to %x, or "flow"`, low, high)
		}
		return tunnel.ERSPAN{Fixed: part.Put(uint32(n))}, nil
	}, "erspan", "ip6erspan")
}

func erspanConfig(r row, errs *[]error) tunnel.ERSPAN {
	config := strictly(keyERSPANVersion, r, tunnel.ERSPAN{Fixed: flow.ERSPANVersion.Put(1)}, errs)
	if config.FromFlow != 0 {
		return tunnel.ERSPAN{FromFlow: ^uint32(0)}
	}
	for _, key := range []setting[tunnel.ERSPAN]{keyERSPANIndex, keyERSPANDirection, keyERSPANHardware} {
		part := strictly(key, r, tunnel.ERSPAN{}, errs)
		config.Fixed, config.FromFlow = config.Fixed|part.Fixed, config.FromFlow|part.FromFlow
	}
	return config
}
