version: "2"
linters:
  default: standard
  enable: [depguard, errorlint, gocritic, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    misspell:
      locale: ""
    revive:
      rules:
        - name: package-comments
        - name: context-as-argument
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
    depguard:
      # What the layers of docs/architecture.md know nothing of. ci/layers_test.go holds their order.
      rules:
        ovsdb:
          files: ["**/ovsdb/**"]
          deny:
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/ofproto, desc: the database knows nothing of switches}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/pmd, desc: the database knows nothing of switches}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/vswitch, desc: the database knows nothing of switches}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/internal/datapath, desc: the database knows nothing of switches}
        ofproto:
          files: ["**/ofproto/**"]
          deny:
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/ovsdb, desc: the slow path knows nothing of OVSDB}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/vswitch, desc: the slow path knows nothing of OVSDB}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/pmd, desc: the slow path knows nothing of DPDK}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk, desc: the slow path knows nothing of DPDK}
        control:
          files: ["**/ofproto/**", "**/vswitch/**", "**/ovsdb/**", "**/fleet/**", "**/cmd/**", "**/perf/*.go", "**/internal/sys/**", "**/internal/datapath/forwarder/**"]
          deny:
            - {pkg: unsafe, desc: control is safe Go; shared memory is viewed in internal/datapath}
        forwarder:
          files: ["**/pmd/**", "**/internal/datapath/**"]
          deny:
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/ofproto, desc: the forwarder knows nothing of OpenFlow}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/ovsdb, desc: the forwarder knows nothing of OVSDB}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/vswitch, desc: the forwarder knows nothing of OVSDB}
        tables:
          files: ["**/emc/**", "**/dpcls/**", "${config-path}/resident/**", "**/internal/dataplane/conntrack/**", "**/internal/dataplane/vring/**", "**/internal/net/flow/**", "**/internal/net/packet/**"]
          deny:
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/internal/datapath, desc: tables lie below the datapath}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk, desc: tables are pure Go}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/pmd, desc: tables lie below the forwarder}
            - {pkg: github.com/dpdkswitchd/dpdkswitchd/ofproto, desc: tables lie below the slow path}
        cgo:
          files: ["!**/internal/dataplane/dpdk/**"]
          deny:
            - {pkg: C$, desc: only internal/dataplane/dpdk imports C}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: internal/dataplane/dpdk/, text: dupSubExpr} # in the pointer checks that cgo generates
formatters:
  enable: [gofmt]
run:
  allow-parallel-runners: true
