package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/capture"
)

// The test binary is its own forwarder.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "forwarder" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

const dummySwitch = `bridges:
  - name: br0
    datapath_type: dummy
    fail_mode: secure
    controllers: ["unix:nobody"]
    ports: [{name: a, type: dummy}, {name: b, type: dummy}]
    flows: in_port=a,actions=controller,output:b
`

// This runs all parts of the control process together, for TestMain's check of their goroutines.
func TestTheDaemonStopsWithClientsConnected(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "dsd") // with a name short enough for unix sockets
	must(err)
	defer os.RemoveAll(dir)
	d := daemon{
		runDir: dir, files: []string{filepath.Join(dir, "conf.db")}, config: filepath.Join(dir, "switch.yaml"),
		metricsAddress: "127.0.0.1:0", verbose: []string{"err"},
	}
	must(os.WriteFile(d.config, []byte(dummySwitch), 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	stopped := make(chan error, 1)
	go func() { stopped <- d.run(ctx) }()

	client := unixctl.Client{RunDir: dir}
	for flows := ""; !strings.Contains(flows, "in_port"); time.Sleep(10 * time.Millisecond) {
		flows, _ = client.Text(ctx, "bridge/dump-flows", "br0") // fails until the file has been applied
		must(ctx.Err())
	}
	for _, socket := range []string{"db.sock", "br0.mgmt", "capture.sock"} {
		conn, err := stream.Dial(ctx, stream.Target{Transport: stream.Unix, Address: filepath.Join(dir, socket)}, nil)
		must(err)
		defer conn.Close()
		go io.Copy(io.Discard, conn) //nolint:errcheck // it ends when either side closes
	}
	must(capture.Run(ctx, dir, capture.Request{Ports: []string{"b"}, Events: datapath.Leaves, SnapLen: 100}, func(batch capture.Batch) error {
		if len(batch.Frames) > 0 {
			return capture.ErrEnough
		}
		_, err := client.Text(ctx, "netdev-dummy/receive", "a", strings.Repeat("02", 60))
		return err
	}))
	_, err = client.Text(ctx, "exit")
	must(err)
	must(<-stopped)
	must(ctx.Err())
}
