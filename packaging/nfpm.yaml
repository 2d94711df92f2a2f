# The Debian package and the RPM. tools/package.sh runs nfpm in a folder that has
# this one's files, and in usr/ what tools/stage.sh puts there.
name: thole
version: ${PACKAGE_VERSION}
version_schema: none
arch: ${PACKAGE_ARCH}
maintainer: The Thole project
section: admin
priority: optional
homepage: https://github.com/tholepin/thole
license: MPL-2.0
description: |
  run a Linux host as a Kubernetes node, through the Talos API
  Thole makes a host into a Kubernetes node that has one declarative machine
  config and is operated with talosctl. It also makes multi-node clusters on one
  machine. It brings its own containerd and CNI plugins.

  The package starts nothing. "thole install" makes the host a node.

# An RPM owns the folders of a tree, so only Thole's own folders are trees.
contents:
  - {src: usr/bin/thole, dst: /usr/bin/thole}
  - {src: usr/libexec/thole, dst: /usr/libexec/thole, type: tree}
  - {src: usr/share/doc/thole, dst: /usr/share/doc/thole, type: tree}
  - {src: usr/share/doc/thole/LICENSE, dst: /usr/share/doc/thole/copyright, packager: deb}
  - {src: usr/share/bash-completion/completions/thole, dst: /usr/share/bash-completion/completions/thole}
  - {src: usr/share/fish/vendor_completions.d/thole.fish, dst: /usr/share/fish/vendor_completions.d/thole.fish}
  - {src: usr/share/zsh/site-functions/_thole, dst: /usr/share/zsh/vendor-completions/_thole, packager: deb}
  - {src: usr/share/zsh/site-functions/_thole, dst: /usr/share/zsh/site-functions/_thole, packager: rpm}

scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh

overrides:
  # tools/build-vm-image.sh reads the next line.
  deb: {depends: [ca-certificates, conntrack, iptables, kmod, libc6, mount, nftables, runc | crun, util-linux]}
  rpm: {depends: [ca-certificates, conntrack-tools, glibc, grep, iptables, kmod, nftables, (runc or crun), util-linux]}

deb:
  compression: zstd
rpm:
  compression: zstd
  # The default is this machine's name, which would make the bytes depend on it.
  buildhost: localhost
