package stream

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/google/renameio/v2"
)

// ErrNoKeys is why an ssl: or pssl: connection fails before TLS is configured.
var ErrNoKeys = errors.New("TLS needs a private key, a certificate and a CA certificate; set them with `ovs-vsctl set-ssl`")

// TLSFiles names PEM files, as a row of the SSL table does.
type TLSFiles struct {
	PrivateKey, Certificate string
	// CACert must have signed the peer's certificate; "none" accepts any peer.
	CACert string
	// Bootstrap creates a missing CACert from the chain of the first peer dialled.
	Bootstrap bool
}

// TLS is a configuration that may change while remotes use it. Each handshake
// reads the files anew, so renewing a certificate needs no signal. The zero
// value and nil hold no keys.
type TLS struct {
	files atomic.Pointer[TLSFiles]
}

// Set applies to later handshakes. An error says what is wrong with the files
// now; they are kept, since they may yet appear.
func (t *TLS) Set(files TLSFiles) error {
	if files == (TLSFiles{}) {
		t.files.Store(nil)
		return nil
	}
	t.files.Store(&files)
	_, err := t.config(true)
	return err
}

func (t *TLS) config(dialling bool) (*tls.Config, error) {
	if t == nil {
		return nil, ErrNoKeys
	}
	files := t.files.Load()
	if files == nil {
		return nil, ErrNoKeys
	}
	identity, err := tls.LoadX509KeyPair(files.Certificate, files.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("load certificate %q with key %q: %w", files.Certificate, files.PrivateKey, err)
	}
	// Peers are known by who signed them, not by host name, so VerifyConnection replaces the built-in check.
	config := &tls.Config{
		Certificates:           []tls.Certificate{identity},
		GetClientCertificate:   func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identity, nil },
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true,
		SessionTicketsDisabled: true,
	}
	if files.CACert == "none" {
		config.ClientAuth = tls.RequestClientCert
		return config, nil
	}
	authority, err := os.ReadFile(files.CACert)
	if errors.Is(err, fs.ErrNotExist) && files.Bootstrap && dialling {
		config.VerifyConnection = func(s tls.ConnectionState) error { return adoptAuthority(files.CACert, s.PeerCertificates) }
		return config, nil
	} else if err != nil {
		return nil, fmt.Errorf("load CA certificate: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("CA certificate %q holds no PEM certificate", files.CACert)
	}
	config.VerifyConnection = func(s tls.ConnectionState) error { return verifyChain(roots, s.PeerCertificates) }
	return config, nil
}

func verifyChain(roots *x509.CertPool, chain []*x509.Certificate) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	for _, link := range chain[1:] {
		options.Intermediates.AddCert(link)
	}
	_, err := chain[0].Verify(options)
	return err
}

// adoptAuthority trusts the self-signed certificate that ends the chain from now on.
func adoptAuthority(path string, chain []*x509.Certificate) error {
	root := chain[len(chain)-1]
	if err := root.CheckSignatureFrom(root); err != nil {
		return fmt.Errorf("cannot bootstrap %q: the peer did not send its CA certificate: %w", path, err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(root)
	if err := verifyChain(roots, chain); err != nil {
		return err
	}
	return renameio.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw}), 0o444)
}
