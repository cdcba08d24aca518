package vswitch

import (
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
)

func (s *Switch) dummy(name string) (*iface, error) {
	if i := s.interfaces[name]; i != nil && i.handle != nil && i.device.Type == datapath.Dummy {
		return i, nil
	}
	return nil, fmt.Errorf("no dummy interface is named %q", name)
}

// receiveOnDummy returns once the frames have been through the switch.
func (s *Switch) receiveOnDummy(args []string) (string, error) {
	i, err := s.dummy(args[0])
	if err != nil {
		return "", err
	}
	frames, err := parseFrames(args[1:])
	if err != nil {
		return "", err
	}
	for _, frame := range frames {
		if err := s.Forwarder.Inject(i.handle.id, frame); err != nil {
			return "", err
		}
	}
	return "", s.OpenFlow.Sync()
}

// parseFrames reads frames in hexadecimal, and descriptions that "--len N" may follow.
func parseFrames(args []string) (frames [][]byte, err error) {
	const defaultPayload = 64
	for len(args) > 0 {
		text := args[0]
		args = args[1:]
		if frame, err := hex.DecodeString(text); err == nil {
			frames = append(frames, frame)
			continue
		}
		key, err := probe.Parse(text)
		if err != nil {
			return nil, err
		}
		if len(args) < 2 || args[0] != "--len" {
			frames = append(frames, key.Frame(defaultPayload))
			continue
		}
		headers := len(key.Frame(0))
		length, err := between(headers, maxMTU)(args[1])
		if err != nil {
			return nil, fmt.Errorf("--len: %w", err)
		}
		frame := key.Frame(length - headers)
		frames, args = append(frames, slices.Concat(frame, make([]byte, length-len(frame)))), args[2:]
	}
	return frames, nil
}

func (s *Switch) setDummyState(args []string) (string, error) {
	return s.setAdminState(args, "dummy", func(kind datapath.PortType) bool { return kind == datapath.Dummy })
}
