-- Lets the role in the setting pgkeel.readers read this database. It writes only what differs.
-- It runs on the server, so that names need not be UTF-8.
do $$
declare
    readers regrole := quote_ident(current_setting('pgkeel.readers'));
    change text;
begin
    for change in
        with recursive
        -- A view reads with its owner's privileges, so these roles' objects can show password hashes.
        privileged as (
            select oid from pg_roles where has_table_privilege(oid, 'pg_authid', 'select')
        ),
        closed_catalogs as (
            select string_agg(oid::text, '|') as oids from pg_class
            where relnamespace = 'pg_catalog'::regnamespace and relkind in ('r', 'v')
                and not has_table_privilege('public', oid, 'select')
        ),
        -- An extension decides who reads its own objects.
        of_extensions as (
            select classid, objid from pg_depend where deptype = 'e'
        ),
        schemas as (
            select oid, nspowner, nspacl from pg_namespace
            where nspname !~ '^pg_' and nspname <> 'information_schema'
                and oid not in (select objid from of_extensions where classid = 'pg_namespace'::regclass)
        ),
        relations as (
            select oid, relkind, relowner,
                coalesce(relacl @> makeaclitem(readers, relowner, 'select', false), false) as is_granted
            from pg_class
            where relkind in ('r', 'p', 'v', 'm', 'f', 'S') and relnamespace in (select oid from schemas)
                and oid not in (select objid from of_extensions where classid = 'pg_class'::regclass)
        ),
        -- pg_depend leaves out references to the catalogs, so the first step reads the parsed query.
        withheld as (
            select oid from relations
            where relowner in (select oid from privileged) and (relkind = 'f' or relkind in ('v', 'm') and exists (
                select from pg_rewrite, closed_catalogs
                where ev_class = relations.oid and ev_action::text ~ (':relid (' || oids || ') ')
            ))
            union
            select ev_class from withheld
                join pg_depend on refclassid = 'pg_class'::regclass and refobjid = withheld.oid
                join pg_rewrite on classid = 'pg_rewrite'::regclass and objid = pg_rewrite.oid and ev_type = '1'
        ),
        -- What these create next is readable at once. Anyone else's waits for the next run.
        creators as (
            select oid::regrole from pg_roles
            where rolname !~ '^pg_' and oid not in (select oid from privileged) and oid in (
                select datdba from pg_database where datname = current_database()
                union select nspowner from schemas
                union select relowner from relations
            )
        )
        select format('revoke select on %s from %s', oid::regclass, readers)
        from relations where is_granted and oid in (select oid from withheld)
        union all
        select format('alter default privileges for role %s grant %s to %s', oid, privilege, readers)
        from creators, (values ('r', 'select on tables'), ('S', 'select on sequences'), ('n', 'usage on schemas'))
            as kinds (kind, privilege)
        where not exists (
            select from pg_default_acl, aclexplode(defaclacl)
            where defaclrole = creators.oid and defaclnamespace = 0 and defaclobjtype::text = kind and grantee = readers
        )
        union all
        select format('grant connect on database %I to %s', datname, readers)
        from pg_database
        where datname = current_database() and (datacl @> makeaclitem(readers, datdba, 'connect', false)) is not true
        union all
        select format('grant usage on schema %s to %s', oid::regnamespace, readers)
        from schemas where (nspacl @> makeaclitem(readers, nspowner, 'usage', false)) is not true
        union all
        select format('grant select on %s to %s', oid::regclass, readers)
        from relations where not is_granted and oid not in (select oid from withheld)
    loop
        begin
            execute change;
        exception
            -- A client is changing the object, or has dropped it. The next run sees what became of it.
            when lock_not_available or undefined_table or undefined_object or invalid_schema_name then null;
            when internal_error then
                if sqlerrm not like 'tuple concurrently %' and sqlerrm not like 'cache lookup failed %' then raise; end if;
        end;
        -- A client's DDL fails if it meets an uncommitted grant on its table.
        commit;
    end loop;
end
$$
