//! A real server for tests, with the superuser and the socket of an instance's own.

use std::ops::Deref;

use pgkeel_common::agent::SUPERUSER;

use super::{Endpoint, Options, Session};
use crate::postgres::test_data::TestData;

pub struct TestServer {
    data: TestData,
    pub endpoint: Endpoint,
}

impl TestServer {
    /// `settings` are lines of `postgresql.conf`.
    pub fn new(major: u32, settings: &str) -> Self {
        Self::on(TestData::initdb(major), major, settings)
    }

    pub fn on(data: TestData, major: u32, settings: &str) -> Self {
        data.configure(settings);
        data.start();
        Self { endpoint: Endpoint { sockets: data.dir.path().into(), user: SUPERUSER.into(), major }, data }
    }

    pub async fn session(&self) -> Session {
        self.endpoint.open().await.unwrap()
    }

    /// A session with none of our options, as a user has.
    pub async fn log_in(&self, user: &str, database: &str) -> anyhow::Result<Session> {
        let endpoint = Endpoint { user: user.into(), ..self.endpoint.clone() };
        endpoint.connect(database, &Options::default(), None).await.map_err(super::explain)
    }
}

impl Deref for TestServer {
    type Target = TestData;

    fn deref(&self) -> &TestData {
        &self.data
    }
}
