//! Writes the CustomResourceDefinitions, the API reference and the troubleshooting tables.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use pgkeel_common::{crd, reason, reference};

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<_> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [crds, docs] = paths.as_slice() else { return Err("usage: pgkeel-generate CRD_DIR DOCS_DIR".into()) };
    fs::create_dir_all(crds)?;
    let definitions = crd::all()?;
    for crd in &definitions {
        let plural = crd["spec"]["names"]["plural"].as_str().ok_or("a definition has no plural name")?;
        let yaml = serde_saphyr::to_string(crd)?;
        fs::write(crds.join(format!("{plural}.yaml")), format!("# Written by `make generate`.\n{yaml}"))?;
    }
    fs::write(docs.join("api.md"), reference::page(&definitions))?;
    let troubleshooting = docs.join("troubleshooting.md");
    Ok(fs::write(&troubleshooting, reason::with_tables(&fs::read_to_string(&troubleshooting)?))?)
}
