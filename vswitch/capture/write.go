package capture

import (
	"bufio"
	"fmt"
	"io"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

// Writer writes a batch, and flushes.
type Writer func(Batch) error

// Pcapng returns a writer that gives each interface a description of its own, and
// each dropped frame its reason as a comment.
func Pcapng(out io.Writer, snapLen uint32) (Writer, error) {
	describe := func(name string) pcapgo.NgInterface {
		return pcapgo.NgInterface{Name: name, LinkType: layers.LinkTypeEthernet, SnapLength: snapLen}
	}
	// Readers want an interface before any frame has come.
	file, err := pcapgo.NewNgWriterInterface(out, describe("any"), pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "dpdkswitchd"}})
	if err != nil {
		return nil, err
	}
	ids, lost := map[string]int{}, uint64(0)
	directions := map[datapath.Event]*pcapgo.NgEpbFlags{
		datapath.Arrives: {Direction: pcapgo.NgEpbFlagDirectionInbound}, datapath.Leaves: {Direction: pcapgo.NgEpbFlagDirectionOutbound},
	}
	write := func(f *Frame) (err error) {
		if ids[f.Interface] == 0 {
			if ids[f.Interface], err = file.AddInterface(describe(f.Interface)); err != nil {
				return err
			}
		}
		options := pcapgo.NgPacketOptions{Flags: directions[f.Event]}
		if f.Event == datapath.IsDropped {
			options.Comments = []string{"dropped: " + f.Reason}
		}
		if lost > 0 {
			options.DropCount, lost = new(lost), 0
		}
		info := gopacket.CaptureInfo{Timestamp: time.Unix(0, f.Time), CaptureLength: len(f.Data), Length: f.Length, InterfaceIndex: ids[f.Interface]}
		return file.WritePacketWithOptions(info, f.Data, options)
	}
	return func(batch Batch) error {
		for i := range batch.Frames {
			if err := write(&batch.Frames[i]); err != nil {
				return err
			}
		}
		lost += batch.Lost
		return file.Flush()
	}, nil
}

// Text returns a writer of one line a frame, whose headers describe puts in words.
func Text(out io.Writer, describe func(frame []byte) string) Writer {
	lines := bufio.NewWriter(out)
	return func(batch Batch) error {
		for _, f := range batch.Frames {
			event := "dropped (" + f.Reason + ")"
			switch f.Event {
			case datapath.Arrives:
				event = "in"
			case datapath.Leaves:
				event = "out"
			}
			fmt.Fprintf(lines, "%s %s %s, %d bytes: %s\n",
				time.Unix(0, f.Time).Format("15:04:05.000000"), logging.Printable(f.Interface), event, f.Length, describe(f.Data))
		}
		return lines.Flush()
	}
}
