package vswitch

import (
	"encoding/hex"
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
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

func parseFrames(args []string) (frames [][]byte, err error) {
	for _, text := range args {
		frame, err := hex.DecodeString(text)
		if err != nil {
			return nil, err
		}
		frames = append(frames, frame)
	}
	return frames, nil
}

func (s *Switch) setDummyState(args []string) (string, error) {
	state, err := oneOf("up", "down")(args[len(args)-1])
	if err != nil {
		return "", err
	}
	if len(args) == 2 {
		if _, err := s.dummy(args[0]); err != nil {
			return "", err
		}
	}
	for _, i := range s.devices {
		if i.device.Type == datapath.Dummy && (len(args) == 1 || i.name == args[0]) {
			if err := i.handle.SetAdminUp(state == "up"); err != nil {
				return "", err
			}
			i.status.AdminUp, i.status.LinkUp = state == "up", state == "up"
			s.deviceChanged(i)
		}
	}
	return "OK\n", nil
}
