// Package pcapfile reads and writes whole capture files, for replay. It keeps no state.
package pcapfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// Read visits each frame of a pcap or pcapng file. The bytes are valid during the call.
func Read(path string, visit func(frame []byte)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var frames gopacket.ZeroCopyPacketDataSource
	if frames, err = pcapgo.NewReader(file); err != nil {
		if frames, err = pcapgo.NewNgReader(io.NewSectionReader(file, 0, math.MaxInt64), pcapgo.DefaultNgReaderOptions); err != nil {
			return fmt.Errorf("%q is neither a pcap nor a pcapng file", path)
		}
	}
	for {
		frame, _, err := frames.ZeroCopyReadPacketData()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) { // libpcap too keeps what comes before a torn frame
			return nil
		} else if err != nil {
			return fmt.Errorf("read %q: %w", path, err)
		}
		visit(frame)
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
