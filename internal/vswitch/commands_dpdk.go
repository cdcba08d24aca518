package vswitch

import "fmt"

// showBuffers takes a port's name as Open vSwitch does, but ports share their pools.
func (s *Switch) showBuffers([]string) (string, error) {
	count, err := s.Forwarder.BuffersInUse()
	return fmt.Sprintf("buffers in use, in all pools: %d\n", count), err
}
