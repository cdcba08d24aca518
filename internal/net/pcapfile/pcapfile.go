// Package pcapfile reads and writes whole capture files, for replay. It keeps no state.
package pcapfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// Read visits each frame of a pcap or pcapng file of Ethernet. The bytes are valid during the call.
func Read(path string, visit func(frame []byte)) error {
	return read(path, func(frame []byte, _ gopacket.CaptureInfo) { visit(frame) })
}

// Frame is one of a capture.
type Frame struct {
	Bytes []byte
	At    time.Duration // since the first
}

// ReadWhole returns all the frames of a file. It refuses one that has none, or that kept only their beginnings.
func ReadWhole(path string) (frames []Frame, err error) {
	var first time.Time
	cut := 0
	err = read(path, func(frame []byte, info gopacket.CaptureInfo) {
		if frames == nil {
			first = info.Timestamp
		}
		if frames = append(frames, Frame{bytes.Clone(frame), info.Timestamp.Sub(first)}); info.Length > len(frame) {
			cut++
		}
	})
	switch {
	case err != nil:
		return nil, err
	case frames == nil:
		return nil, fmt.Errorf("%q holds no frame", path)
	case cut > 0:
		return nil, fmt.Errorf("%q holds only the beginning of %d frames; capture again with a snapshot length of 0", path, cut)
	}
	return frames, nil
}

func read(path string, visit func([]byte, gopacket.CaptureInfo)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var frames interface {
		gopacket.ZeroCopyPacketDataSource
		LinkType() layers.LinkType
	}
	if frames, err = pcapgo.NewReader(file); err != nil {
		if frames, err = pcapgo.NewNgReader(io.NewSectionReader(file, 0, math.MaxInt64), pcapgo.NgReaderOptions{ErrorOnMismatchingLinkType: true}); err != nil {
			return fmt.Errorf("%q is neither a pcap nor a pcapng file", path)
		}
	}
	if kind := frames.LinkType(); kind != layers.LinkTypeEthernet {
		return fmt.Errorf("%q has no Ethernet headers, as its link type is %d (%v); capture on one Ethernet device, and not on \"any\"", path, kind, kind)
	}
	for {
		frame, info, err := frames.ZeroCopyReadPacketData()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) { // libpcap too keeps what comes before a torn frame
			return nil
		} else if err != nil {
			return fmt.Errorf("read %q: %w", path, err)
		}
		visit(frame, info)
	}
}

// Write makes a pcap file of Ethernet frames.
func Write(path string, frames [][]byte) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriter(file) // keeps the first error for Flush
	w := pcapgo.NewWriter(buffer)
	_ = w.WriteFileHeader(math.MaxUint16, layers.LinkTypeEthernet)
	for _, frame := range frames {
		_ = w.WritePacket(gopacket.CaptureInfo{CaptureLength: len(frame), Length: len(frame)}, frame)
	}
	return errors.Join(buffer.Flush(), file.Close())
}
