// Package capture carries captured frames from the switch to a client, and writes
// them as pcapng or as text.
//
// A client sends one Request to the socket, and reads Batches until the switch
// closes it. Closing the client's half ends the capture. A client that falls
// behind loses frames, which are counted; it never holds the switch up.
package capture

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfilter"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

const (
	maxRequestBytes = 1 << 20
	// pollGap is the pause between two looks at the workers' rings, if the first found little.
	pollGap    = 2 * time.Millisecond
	quietBatch = 1000
)

// Request says what to capture.
type Request struct {
	// Ports names interfaces, bonds or both. None means every device.
	Ports   []string
	Events  datapath.Event
	SnapLen uint32
	Filter  []pcapfilter.Instruction
}

// Frame is one captured frame.
type Frame struct {
	Time      int64 // Unix nanoseconds
	Interface string
	Event     datapath.Event
	Reason    string // of a drop
	Length    int
	Data      []byte
}

// Batch is some frames, and how many were lost since the last one. The first is empty,
// and says that the capture is on.
type Batch struct {
	Frames []Frame
	Lost   uint64
	Error  string // ends the capture
}

// Source is a capture that is on.
type Source interface {
	Read() (Batch, error)
	Close()
}

// Socket returns where the switch of a run directory serves captures.
func Socket(runDir string, passive bool) stream.Target {
	path := filepath.Join(runDir, "capture.sock")
	return stream.Target{Name: "unix:" + path, Transport: stream.Unix, Address: path, Passive: passive}
}

// Serve serves one client.
func Serve(conn net.Conn, open func(Request) (Source, error)) error {
	var request Request
	if err := gob.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&request); err != nil {
		return err
	}
	out := gob.NewEncoder(conn)
	source, err := open(request)
	if err != nil {
		return out.Encode(Batch{Error: err.Error()})
	}
	defer source.Close()
	ended := make(chan struct{})
	go func() {
		_, _ = conn.Read(make([]byte, 1)) // whatever it returns, the client is done
		close(ended)
	}()
	for last, err := false, out.Encode(Batch{}); !last; {
		if err != nil {
			return err
		}
		select {
		case <-ended:
			last = true
		default:
		}
		batch, failure := source.Read()
		if failure != nil {
			batch.Error, last = failure.Error(), true
		}
		if len(batch.Frames) > 0 || batch.Lost > 0 || last {
			err = out.Encode(batch)
		}
		if len(batch.Frames) < quietBatch {
			time.Sleep(pollGap)
		}
	}
	return nil
}

// ErrEnough, from the function that Run calls, ends a capture without an error.
var ErrEnough = errors.New("enough frames")

// Run captures from the switch of a run directory, until ctx ends and the frames so far have been taken.
func Run(ctx context.Context, runDir string, request Request, take func(Batch) error) error {
	conn, err := stream.Dial(ctx, Socket(runDir, false), nil)
	if err != nil {
		return fmt.Errorf("%w; is the switch running, and with this --rundir?", err)
	}
	defer conn.Close()
	if err := gob.NewEncoder(conn).Encode(request); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.(*net.UnixConn).CloseWrite() })() // if that fails, so does the next read
	for in := gob.NewDecoder(conn); ; {
		var batch Batch
		if err := in.Decode(&batch); errors.Is(err, io.EOF) && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("the switch ended the capture: %w", err)
		}
		if batch.Error == "" || len(batch.Frames) > 0 {
			err = take(batch)
		}
		switch {
		case errors.Is(err, ErrEnough):
			return nil
		case err != nil:
			return err
		case batch.Error != "":
			return errors.New(batch.Error)
		}
	}
}
