package stream

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestParse(t *testing.T) {
	for name, want := range map[string]string{
		"unix:a": "/run/a", "punix:/a:b": "/a:b", "tcp:10.0.0.1": "10.0.0.1:99", "ssl:[::1]:7": "[::1]:7", "tcp:[::1]": "[::1]:99",
		"ptcp:": "0.0.0.0:99", "pssl:7:[::1]": "[::1]:7", "ptcp::127.0.0.1": "127.0.0.1:99",
		"": "", "unix:": "", "udp:a": "", "tcp:": "", "tcp:a:70000": "", "tcp:::1": "", "ptcp:127.0.0.1": "",
	} {
		if got, err := Parse(name, 99, "/run"); got.Address != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", name, got.Address, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("pssl:7:[::1]")
	f.Fuzz(func(t *testing.T, name string) {
		if target, err := Parse(name, 99, "/run"); err == nil && target.Address == "" {
			t.Errorf("%q has no address", name)
		}
	})
}

func greet(conn net.Conn) error {
	_, err := io.WriteString(conn, "hello")
	return err
}

func hear(t *testing.T, name string, keys *TLS) error {
	conn, err := Dial(t.Context(), must(Parse(name, 0, "")), keys)
	if err != nil {
		return err
	}
	defer conn.Close()
	if text, err := io.ReadAll(conn); string(text) != "hello" {
		return errors.Join(io.ErrUnexpectedEOF, err)
	}
	return nil
}

func TestUnixListenerReplacesOnlyAStaleSocket(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 30))
	path := filepath.Join(dir, "sock")
	target := must(Parse("punix:"+path, 0, ""))
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, err := Listen(target, nil); err == nil || os.Remove(path) != nil {
		t.Fatalf("listening over a file: %v", err)
	}
	must(Listen(target, nil)).(unixListener).Listener.Close() // as if its process were killed
	remote := Start(target, Options{}, greet)
	if _, err := Listen(target, nil); err == nil {
		t.Error("a live socket was taken over")
	}
	if err := hear(t, "unix:"+path, nil); err != nil {
		t.Error(err)
	}
	remote.Close()
	if _, err := os.Stat(path); err == nil {
		t.Error("the socket was left behind")
	}
}

func TestActiveRemoteRedials(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sock")
	remote := Start(must(Parse("unix:"+path, 0, "")), Options{MaxBackoff: time.Millisecond}, greet)
	defer remote.Close()
	for remote.Status().LastError == nil {
		time.Sleep(time.Millisecond)
	}
	listener := must(Listen(must(Parse("punix:"+path, 0, "")), nil))
	defer listener.Close()
	for range 2 {
		must(listener.Accept()).Close()
	}
	if status := remote.Status().Map(time.Now()); status["sec_since_connect"] == "" || status["sec_since_disconnect"] == "" {
		t.Error(status)
	}
}

// authority makes a CA, and an identity that it signed, which sends its whole chain.
func authority(t *testing.T) TLSFiles { return authorityOf(t, x509.Certificate{}) }

// authorityOf gives the identity the purposes of leaf.
func authorityOf(t *testing.T, leaf x509.Certificate) TLSFiles {
	dir := t.TempDir()
	files := TLSFiles{PrivateKey: dir + "/key", Certificate: dir + "/cert", CACert: dir + "/ca"}
	caPublic, caKey, _ := ed25519.GenerateKey(nil)
	public, key, _ := ed25519.GenerateKey(nil)
	expiry := time.Now().Add(time.Hour)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, NotAfter: expiry, IsCA: true, BasicConstraintsValid: true}
	encode := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	caPEM := encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, ca, ca, caPublic, caKey)))
	leaf.Subject, leaf.NotAfter = pkix.Name{CommonName: "leaf"}, expiry
	if err := errors.Join(
		os.WriteFile(files.CACert, caPEM, 0o600),
		os.WriteFile(files.Certificate, append(encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, &leaf, ca, public, caKey))), caPEM...), 0o600),
		os.WriteFile(files.PrivateKey, encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	return files
}

func TestTLS(t *testing.T) {
	var serverKeys TLS
	remote := Start(must(Parse("pssl:0:127.0.0.1", 0, "")), Options{TLS: &serverKeys, DSCP: 48}, greet)
	defer remote.Close()
	ours, theirs := authority(t), authority(t)
	with := func(identity TLSFiles, ca string, bootstrap bool) TLSFiles {
		return TLSFiles{identity.PrivateKey, identity.Certificate, ca, bootstrap}
	}
	for _, test := range []struct {
		name           string
		server, client TLSFiles
		works          bool
	}{
		{"no keys yet", TLSFiles{}, ours, false},
		{"one CA", ours, ours, true},
		{"a stranger's client", ours, with(theirs, ours.CACert, false), false},
		{"a stranger's server", ours, with(ours, theirs.CACert, false), false},
		{"keys changed live", theirs, theirs, true},
		{"no verification", with(ours, "none", false), with(theirs, "none", false), true},
		{"bootstrap", ours, with(ours, ours.CACert+".learnt", true), true},
		{"bootstrap happens once", with(theirs, ours.CACert, false), with(ours, ours.CACert+".learnt", true), false},
	} {
		var clientKeys TLS
		err := errors.Join(serverKeys.Set(test.server), clientKeys.Set(test.client),
			hear(t, "ssl:127.0.0.1:"+strconv.Itoa(remote.Status().BoundPort), &clientKeys))
		if (err == nil) != test.works {
			t.Errorf("%s: %v", test.name, err)
		}
	}
}

func TestTLSHoldsACertificateToItsPurpose(t *testing.T) {
	var serverKeys TLS
	remote := Start(must(Parse("pssl:0:127.0.0.1", 0, "")), Options{TLS: &serverKeys}, greet)
	defer remote.Close()
	only := func(usages ...x509.ExtKeyUsage) x509.Certificate { return x509.Certificate{ExtKeyUsage: usages} }
	netscape := func(bits byte) x509.Certificate {
		return x509.Certificate{ExtraExtensions: []pkix.Extension{{Id: []int{2, 16, 840, 1, 113730, 1, 1}, Value: []byte{3, 2, 0, bits}}}}
	}
	plain := authority(t)
	for name, test := range map[string]struct {
		leaf           x509.Certificate
		client, server bool
	}{
		"no purpose":        {only(), true, true},
		"both":              {only(x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth), true, true},
		"a client":          {only(x509.ExtKeyUsageClientAuth), true, false},
		"a server":          {only(x509.ExtKeyUsageServerAuth), false, true},
		"e-mail":            {only(x509.ExtKeyUsageEmailProtection), false, false},
		"signing":           {x509.Certificate{KeyUsage: x509.KeyUsageDigitalSignature}, true, true},
		"revocation lists":  {x509.Certificate{KeyUsage: x509.KeyUsageCRLSign}, false, false},
		"Netscape's client": {netscape(0x80), true, false},
		"Netscape's server": {netscape(0x40), false, true},
	} {
		tested := authorityOf(t, test.leaf)
		connects := func(client, server TLSFiles) bool {
			var clientKeys TLS
			client.CACert, server.CACert = server.CACert, client.CACert
			return errors.Join(serverKeys.Set(server), clientKeys.Set(client),
				hear(t, "ssl:127.0.0.1:"+strconv.Itoa(remote.Status().BoundPort), &clientKeys)) == nil
		}
		if client, server := connects(tested, plain), connects(plain, tested); client != test.client || server != test.server {
			t.Errorf("%s: accepted as a client: %t, and as a server: %t", name, client, server)
		}
	}
}
