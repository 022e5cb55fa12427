//! The answer to one scrape. It is made again each time, so a series ends with what it describes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// The header that goes with [`Page::render`].
pub const HEADERS: [(&str, &str); 1] =
    [("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")];

/// A full name, and what it measures. It is a counter if the name ends in `_total`, and else a gauge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric(pub &'static str, pub &'static str);

const BUILD: Metric = Metric("pgkeel_build_info", "The release of this program.");

type Name = Cow<'static, str>;
type Labels = Vec<(Name, String)>;

#[derive(Clone, Debug, Default)]
pub struct Page(BTreeMap<(Name, &'static str), Vec<(Labels, f64)>>);

impl Page {
    pub fn add(&mut self, metric: Metric, labels: &[(&'static str, &str)], value: impl Into<f64>) {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.to_owned())).collect();
        self.0.entry((metric.0.into(), metric.1)).or_default().push((labels, value.into()));
    }

    /// As [`Self::add`], with names that are known only at run time. The caller has checked them.
    pub fn add_named(&mut self, name: String, help: &'static str, labels: &[(String, String)], value: f64) {
        let labels = labels.iter().map(|(name, value)| (name.clone().into(), value.clone())).collect();
        self.0.entry((name.into(), help)).or_default().push((labels, value));
    }

    /// The text of this page, after that of the metrics that the binary keeps between scrapes.
    pub fn render(mut self, kept: Option<&Registry>) -> String {
        self.add(BUILD, &[("version", env!("CARGO_PKG_VERSION"))], 1);
        let (mut own, mut page) = (Registry::default(), String::new());
        own.register_collector(Box::new(self));
        let _strings_take_all = kept
            .map_or(Ok(()), |kept| text::encode_registry(&mut page, kept))
            .and_then(|()| text::encode(&mut page, &own));
        page
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for ((name, help), series) in &self.0 {
            let counted = name.strip_suffix("_total");
            let kind = if counted.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(counted.unwrap_or(name), help, None, kind)?;
            for (labels, value) in series {
                let encoder = family.encode_family(labels)?;
                match counted {
                    Some(_) => ConstCounter::new(*value).encode(encoder)?,
                    None => ConstGauge::new(*value).encode(encoder)?,
                }
            }
        }
        Ok(())
    }
}

/// For durations in seconds, from a review that asks nobody to a reconciliation that reaches its deadline.
pub fn durations() -> Histogram {
    Histogram::new([0.0005, 0.002, 0.01, 0.05, 0.25, 1.0, 5.0, 30.0])
}

/// The value of a `_timestamp_seconds` metric.
pub fn timestamp(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64().floor()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_series_of_a_metric_stay_together_and_a_label_stays_text() {
        let (commits, up) = (Metric("commits_total", "Commits."), Metric("up", "Up."));
        let mut page = Page::default();
        page.add(commits, &[("database", "a\"} 1\nb")], 2);
        page.add(up, &[], true);
        page.add(commits, &[("database", "c")], 3);
        let text = page.render(None);
        let together = "# TYPE commits counter\n\
            commits_total{database=\"a\\\"} 1\\nb\"} 2.0\n\
            commits_total{database=\"c\"} 3.0\n";
        assert!(text.contains(together) && text.ends_with("# TYPE up gauge\nup 1.0\n# EOF\n"), "{text}");
    }
}
