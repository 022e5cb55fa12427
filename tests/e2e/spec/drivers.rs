//! The recipes of `docs/drivers.md`, with the real drivers. They need the lab.

use std::fs;

use pgkeel_tests::{command::command, lab::lab};
use tempfile::TempDir;

use super::*;

const MANUAL: &str = include_str!("../../../docs/drivers.md");
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/pooler/drivers");
const PASSWORD: &str = "p@ss:/?#[]%41%zz&=+ '\"\\{host}$;é日本";

struct Recipe {
    name: &'static str,
    /// The key of the login Secret that it reads.
    key: String,
    /// What it adds to the PgCluster.
    spec: Value,
    language: &'static str,
    code: &'static str,
}

impl Recipe {
    fn read(section: &'static str) -> Result<Self> {
        let (name, _) = section.split_once('\n').context("an empty section")?;
        let blocks: Vec<_> =
            section.split("```").skip(1).step_by(2).filter_map(|it| it.split_once('\n')).collect();
        let (mut spec, (language, code)) = match blocks[..] {
            [code] => (json!({}), code),
            [("yaml", yaml), code] => (serde_saphyr::from_str::<Value>(yaml)?["spec"].take(), code),
            _ => bail!("{name} has no recipe"),
        };
        // All share one cluster, so each template gets a key of its own.
        let key = match spec.pointer_mut("/secrets/keys") {
            Some(keys) => {
                let key = name.replace(' ', "-");
                *keys = json!({&key: keys["DATABASE_URL"]});
                key
            }
            None => section
                .split("Use the key `")
                .nth(1)
                .and_then(|it| it.split('`').next())
                .context(name)?
                .into(),
        };
        Ok(Self { name, key, spec, language, code })
    }
}

/// The drivers, and a directory in which Node finds them.
struct Drivers {
    env: String,
    files: TempDir,
}

impl Drivers {
    /// Fails unless the recipe logs in as `app`.
    async fn run(&self, recipe: &Recipe, uri: &str, variables: &[(&str, &str)]) -> Result<()> {
        let (program, file, args): (_, _, &[&str]) = match (recipe.name, recipe.language) {
            ("Django", _) => (
                "python",
                "settings.py",
                &["-m", "django", "test", "--settings=settings", "-v0", "in_django"],
            ),
            (_, "python") => ("python", "main.py", &["main.py"]),
            (_, "js") => ("node", "main.mjs", &["main.mjs"]),
            (_, "java") => ("java", "Main.java", &["-cp", "/usr/share/java/postgresql.jar", "Main.java"]),
            (name, language) => bail!("{name} is in {language}"),
        };
        fs::write(self.files.path().join(file), recipe.code)?;
        let mut driver = command(format!("{}/bin/{program}", self.env), args)?;
        driver.current_dir(&self.files).env("DATABASE_URL", uri).envs(variables.iter().copied());
        let output = driver.output().await?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(
            output.status.success() && stdout.lines().last() == Some("app"),
            "{}: {stdout}{stderr}",
            recipe.name
        );
        Ok(())
    }
}

#[test]
fn every_recipe_of_the_manual_logs_in_with_an_odd_password_of_the_users_own() {
    Test::new("drivers").run(async |t| {
        let recipes = MANUAL.split("\n## ").skip(1).map(Recipe::read).collect::<Result<Vec<_>>>()?;
        let named = |name| recipes.iter().find(|recipe| recipe.name == name).context(name);
        let mut spec = json!({});
        recipes.iter().for_each(|recipe| json_patch::merge(&mut spec, &recipe.spec));
        spec["roles"][0]["passwordSecretRef"] = json!({"name": "mine"});
        put_secret(t, "mine", json!({"password": PASSWORD})).await?;
        let shop = t.cluster("shop").spec(spec).ready().await?;
        let app = shop.app().await?;
        assert_eq!(app.password, PASSWORD);
        lets_in(&app).await?;

        let drivers = Drivers { env: lab(&["drivers"]).await?, files: tempfile::tempdir()? };
        let path = |name| drivers.files.path().join(name);
        std::os::unix::fs::symlink(format!("{}/node_modules", drivers.env), path("node_modules"))?;
        fs::copy(format!("{FOLDER}/in_django.py"), path("in_django.py"))?;
        fs::write(path("ca.crt"), shop.secret("app", "ca.crt").await?)?;
        // A recipe's two seconds for a login can run out on a busy machine.
        let works = async |recipe: &Recipe, key: &str, variables: &[(&str, &str)]| {
            let uri = shop.secret("app", key).await?;
            eventually(&format!("{} logs in", recipe.name), async || {
                drivers.run(recipe, &uri, variables).await
            })
            .await
        };
        for recipe in &recipes {
            works(recipe, &recipe.key, &[]).await?;
        }
        for name in ["node-postgres", "Prisma"] {
            works(named(name)?, "uri", &[("NODE_EXTRA_CA_CERTS", "ca.crt")]).await?;
        }
        // This is a cluster of one.
        for name in ["psycopg", "asyncpg"] {
            works(named(name)?, "replica-uri", &[]).await?;
        }

        // An application goes on when `app` leaves the list, with its session and its password.
        let session = app.connect().await?;
        shop.edit(json!({"roles": null})).await?;
        shop.ready().await?;
        assert_eq!(app.value("SELECT rolcreatedb FROM pg_roles WHERE rolname = current_user").await?, "f");
        session.commit("CREATE TABLE still_here ()").await
    });
}
