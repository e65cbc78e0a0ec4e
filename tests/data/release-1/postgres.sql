CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.clock (
    id integer NOT NULL,
    document text NOT NULL
);
CREATE SEQUENCE public.clock_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.clock_id_seq OWNED BY public.clock.id;
CREATE TABLE public.cluster_intents (
    cluster text NOT NULL,
    document text NOT NULL
);
CREATE TABLE public.controllers (
    id text NOT NULL,
    beat bigint NOT NULL,
    document text NOT NULL
);
CREATE TABLE public.events (
    number bigint NOT NULL,
    cluster text NOT NULL,
    node text,
    kind text NOT NULL,
    document text NOT NULL,
    "time" double precision DEFAULT '0'::double precision NOT NULL,
    actor text DEFAULT ''::text NOT NULL
);
CREATE SEQUENCE public.events_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.events_number_seq OWNED BY public.events.number;
CREATE TABLE public.leases (
    charge text NOT NULL,
    holder text,
    epoch bigint NOT NULL
);
CREATE TABLE public.ledgers (
    provider text NOT NULL,
    document text NOT NULL
);
CREATE TABLE public.meters (
    cluster text NOT NULL,
    document text NOT NULL
);
CREATE TABLE public.node_intents (
    cluster text NOT NULL,
    node text NOT NULL,
    document text NOT NULL
);
CREATE TABLE public.operations (
    number bigint NOT NULL,
    id text NOT NULL,
    cluster text NOT NULL,
    parent text,
    finished boolean NOT NULL,
    document text NOT NULL,
    finished_at double precision
);
CREATE SEQUENCE public.operations_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.operations_number_seq OWNED BY public.operations.number;
CREATE TABLE public.samples (
    cluster text NOT NULL,
    pool text NOT NULL,
    "time" bigint NOT NULL,
    seconds double precision NOT NULL,
    provisioning double precision NOT NULL,
    running double precision NOT NULL,
    not_ready double precision NOT NULL,
    cordoned double precision NOT NULL,
    deleting double precision NOT NULL
);
CREATE TABLE public.sightings (
    cluster text NOT NULL,
    node text NOT NULL,
    document text NOT NULL,
    report bytea NOT NULL
);
CREATE TABLE public.tokens (
    digest text NOT NULL,
    document text NOT NULL
);
ALTER TABLE ONLY public.clock ALTER COLUMN id SET DEFAULT nextval('public.clock_id_seq'::regclass);
ALTER TABLE ONLY public.events ALTER COLUMN number SET DEFAULT nextval('public.events_number_seq'::regclass);
ALTER TABLE ONLY public.operations ALTER COLUMN number SET DEFAULT nextval('public.operations_number_seq'::regclass);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.clock
    ADD CONSTRAINT clock_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.cluster_intents
    ADD CONSTRAINT cluster_intents_pkey PRIMARY KEY (cluster);
ALTER TABLE ONLY public.controllers
    ADD CONSTRAINT controllers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (charge);
ALTER TABLE ONLY public.ledgers
    ADD CONSTRAINT ledgers_pkey PRIMARY KEY (provider);
ALTER TABLE ONLY public.meters
    ADD CONSTRAINT meters_pkey PRIMARY KEY (cluster);
ALTER TABLE ONLY public.node_intents
    ADD CONSTRAINT node_intents_pkey PRIMARY KEY (cluster, node);
ALTER TABLE ONLY public.operations
    ADD CONSTRAINT operations_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.samples
    ADD CONSTRAINT samples_pkey PRIMARY KEY (cluster, pool, "time");
ALTER TABLE ONLY public.sightings
    ADD CONSTRAINT sightings_pkey PRIMARY KEY (cluster, node);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (digest);
CREATE INDEX events_by_cluster ON public.events USING btree (cluster, number);
CREATE INDEX events_by_node ON public.events USING btree (cluster, node, number);
CREATE INDEX events_by_time ON public.events USING btree ("time");
CREATE INDEX operations_by_finished ON public.operations USING btree (finished);
CREATE INDEX operations_by_finished_at ON public.operations USING btree (finished_at);
CREATE UNIQUE INDEX operations_by_id ON public.operations USING btree (id);
CREATE INDEX operations_by_parent ON public.operations USING btree (parent);
CREATE INDEX samples_by_time ON public.samples USING btree ("time");
INSERT INTO public.leases VALUES ('cluster prod', 'nodeward-40360b2389d22cb6', 1);
INSERT INTO public.leases VALUES ('provider lab', 'nodeward-40360b2389d22cb6', 1);
