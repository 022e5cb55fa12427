begin;
insert into driven select 'libpq' where :client_id = 0;
commit;
