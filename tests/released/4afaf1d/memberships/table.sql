create schema pgkeel;
create table if not exists pgkeel.memberships (member name, role name, primary key (member, role));
grant "staff" to "report" with inherit true; insert into pgkeel.memberships values ('report', 'staff') on conflict do nothing;
grant "pg_read_all_data" to "report" with inherit true; insert into pgkeel.memberships values ('report', 'pg_read_all_data') on conflict do nothing;
