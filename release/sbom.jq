# From `cargo tree`, as in "MIT OR Apache-2.0|serde v1.0.0|". Older crates write OR as a slash.
def crate:
  capture("^(?<license>[^|]*)\\|(?<name>\\S+) v(?<version>[^ |]+)")
  | {name, version, purl: "pkg:cargo/\(.name)@\(.version | @uri)"}
    + if .license == "" then {} else {licenses: [{expression: (.license | gsub(" */ *"; " OR "))}]} end;

# From one paragraph of dpkg's database.
def debian_package:
  [split("\n")[] | capture("^(?<key>[A-Za-z-]+): (?<value>.*)")] | from_entries
  | {
      name: .Package,
      version: .Version,
      purl: "pkg:deb/debian/\(.Package | @uri)@\(.Version | @uri)?arch=\(.Architecture)&distro=trixie"
    };

def c_library: capture("glibc (?<version>.+)") | {name: "glibc", version, purl: "pkg:generic/glibc@\(.version)"};

{
  bomFormat: "CycloneDX",
  specVersion: "1.5",
  version: 1,
  metadata: {component: {type: "application", name: "pgkeel", $version, licenses: [{expression: "Apache-2.0"}]}},
  components: [
    ($crates | split("\n")[] | crate),
    ($libc | c_library),
    ($dpkg | split("\n\n")[] | select(. != "") | debian_package)
  ] | unique_by(.purl) | map({type: "library", "bom-ref": .purl} + .)
}
