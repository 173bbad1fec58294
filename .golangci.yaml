version: "2"
linters:
  enable: [depguard, errorlint, revive, unconvert, unparam]
  settings:
    depguard:
      # The import rules of docs/architecture.md. Tests may also use internal/.
      rules:
        analysis:
          files: ["**/analysis/**", "!$test"]
          list-mode: lax
          allow: [github.com/moeprobe/moeprobe/analysis]
          deny:
            - { pkg: github.com/moeprobe/moeprobe, desc: analysis/ imports no other folder }
            - { pkg: os/exec, desc: analysis/ starts no process }
        event:
          files: ["**/analysis/event/**"]
          deny:
            - { pkg: github.com/moeprobe/moeprobe, desc: analysis/event is a leaf }
        probe:
          files: ["**/probe/**", "!$test"]
          list-mode: lax
          allow: [github.com/moeprobe/moeprobe/probe, github.com/moeprobe/moeprobe/analysis/event]
          deny:
            - { pkg: github.com/moeprobe/moeprobe, desc: probe/ may import only analysis/event }
        cgo:
          files: ["**/cgo/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/moeprobe/moeprobe/cgo
            - github.com/moeprobe/moeprobe/cuda
            - github.com/moeprobe/moeprobe/analysis/event
          deny:
            - { pkg: github.com/moeprobe/moeprobe, desc: cgo/ may import only cuda and analysis/event }
        cuda:
          files: ["**/cuda/**", "!$test"]
          deny:
            - { pkg: github.com/moeprobe/moeprobe, desc: cuda/ imports nothing }
        harness:
          files: ["**/harness/**", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/moeprobe/moeprobe/cmd, desc: "harness/ may import only probe, cgo and analysis" }
            - { pkg: github.com/moeprobe/moeprobe/cuda, desc: "harness/ may import only probe, cgo and analysis" }
            - { pkg: github.com/moeprobe/moeprobe/internal, desc: internal/ is for tests }
formatters:
  enable: [gofumpt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
