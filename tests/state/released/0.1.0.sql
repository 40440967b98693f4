BEGIN TRANSACTION;
CREATE TABLE alerts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	kind TEXT NOT NULL, 
	about TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	message TEXT NOT NULL, 
	raised_at DOUBLE NOT NULL, 
	resolved_at DOUBLE, 
	is_routed BOOLEAN NOT NULL
);
INSERT INTO "alerts" VALUES(1,'job_failed','load','6a1d11d0c32bb5aacb40','job 6a1d11d0c32bb5aacb40 of load for ''orders_0530.csv'' failed: step check: grep exited with status 1',1780290000.0,1780290000.0,1);
INSERT INTO "alerts" VALUES(2,'job_failed','load','6a1d11d00ab41d713582','job 6a1d11d00ab41d713582 of load for ''orders_0531.csv'' failed: step check: grep exited with status 1',1780290000.0,NULL,1);
INSERT INTO "alerts" VALUES(3,'missing','shops','listener deadline 2026-06-01T06:00:00Z','listener shops: 1 of 2 expected files came by 2026-06-01 06:00 UTC',1780294200.0,NULL,1);
INSERT INTO "alerts" VALUES(4,'stuck','orders','orders_0601.csv','''orders_0601.csv'' in orders has been held for 1h10m: its indicator has not come',1780294200.0,NULL,1);
CREATE TABLE deadlines (
	scope TEXT NOT NULL, 
	about TEXT NOT NULL, 
	due DOUBLE NOT NULL, 
	outcome TEXT NOT NULL, 
	expected INTEGER NOT NULL, 
	on_time BIGINT NOT NULL, 
	late BIGINT NOT NULL, 
	completed_at DOUBLE, 
	PRIMARY KEY (scope, about, due)
);
INSERT INTO "deadlines" VALUES('listener','shops',1780293600.0,'missing',2,1,0,NULL);
CREATE TABLE definitions (
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	keys JSON NOT NULL, 
	created DOUBLE NOT NULL, 
	PRIMARY KEY (kind, name)
);
INSERT INTO "definitions" VALUES('listener','api','{"url": "api", "stable_for": 0, "existing": true}',1780290000.0);
INSERT INTO "definitions" VALUES('flow','mirror','{"listener": "api", "steps": [{"copy": "./copies/"}]}',1780290000.0);
CREATE TABLE deliveries (
	alert BIGINT NOT NULL, 
	recipient TEXT NOT NULL, 
	owed INTEGER NOT NULL, 
	told INTEGER NOT NULL, 
	PRIMARY KEY (alert, recipient)
)
 WITHOUT ROWID

;
INSERT INTO "deliveries" VALUES(1,'d360b07cc87208515fddfe0a5f57f94b',2,2);
INSERT INTO "deliveries" VALUES(2,'d360b07cc87208515fddfe0a5f57f94b',1,1);
INSERT INTO "deliveries" VALUES(3,'d360b07cc87208515fddfe0a5f57f94b',1,0);
INSERT INTO "deliveries" VALUES(4,'d360b07cc87208515fddfe0a5f57f94b',1,0);
CREATE TABLE entries (
	snapshot BIGINT NOT NULL, 
	path TEXT NOT NULL, 
	page BIGINT NOT NULL, 
	size BIGINT NOT NULL, 
	modified_ns BIGINT NOT NULL, 
	version TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	reported TEXT, 
	hold TEXT, 
	held_since DOUBLE, 
	due DOUBLE, 
	gate TEXT, 
	is_indicator BOOLEAN NOT NULL, 
	released_by DOUBLE, 
	PRIMARY KEY (snapshot, path)
)
 WITHOUT ROWID

;
INSERT INTO "entries" VALUES(1,'orders_0529.csv',966166579162345234,4,1780289999000000000,'0-1780289999000000000-4',1780290000.0,'',NULL,NULL,NULL,'orders_0529.csv.ok',0,1780290000.0);
INSERT INTO "entries" VALUES(1,'orders_0529.csv.ok',966166579162345234,0,1780289999000000000,'0-1780289999000000000-0',1780290000.0,'',NULL,NULL,NULL,'orders_0529.csv.ok',1,NULL);
INSERT INTO "entries" VALUES(1,'orders_0530.csv',966166579162345234,3,1780289999000000000,'0-1780289999000000000-3',1780290000.0,'',NULL,NULL,NULL,'orders_0530.csv.ok',0,1780290000.0);
INSERT INTO "entries" VALUES(1,'orders_0530.csv.ok',966166579162345234,0,1780289999000000000,'0-1780289999000000000-0',1780290000.0,'',NULL,NULL,NULL,'orders_0530.csv.ok',1,NULL);
INSERT INTO "entries" VALUES(1,'orders_0531.csv',966166579162345234,3,1780289999000000000,'0-1780289999000000000-3',1780290000.0,'',NULL,NULL,NULL,'orders_0531.csv.ok',0,1780290000.0);
INSERT INTO "entries" VALUES(1,'orders_0531.csv.ok',966166579162345234,0,1780289999000000000,'0-1780289999000000000-0',1780290000.0,'',NULL,NULL,NULL,'orders_0531.csv.ok',1,NULL);
INSERT INTO "entries" VALUES(1,'orders_0601.csv',966166579162345234,4,1780289999000000000,'0-1780289999000000000-4',1780290000.0,NULL,'indicator',1780290000.0,NULL,'orders_0601.csv.ok',0,NULL);
INSERT INTO "entries" VALUES(2,'old.pdf',6116994015890615287,4,1780117200000000000,'0-1780117200000000000-4',1780294200.0,'',NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "entries" VALUES(2,'young.pdf',6116994015890615287,4,1780289999000000000,'0-1780289999000000000-4',1780290000.0,NULL,'min_age',1780290000.0,1780376399.0,NULL,0,NULL);
INSERT INTO "entries" VALUES(3,'HDR_0601.csv',6913218310543788873,4,1780289999000000000,'0-1780289999000000000-4',1780290000.0,'',NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "entries" VALUES(4,'a.tif',2913534301386854611,5,1780294199000000000,'0-1780294199000000000-5',1780294200.0,'',NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "entries" VALUES(4,'b.tif',2913534301386854611,6,1780294199000000000,'0-1780294199000000000-6',1780294200.0,'',NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "entries" VALUES(5,'é.txt',2366858375049579454,6,1780290599000000000,'0-1780290599000000000-6',1780294200.0,'',NULL,NULL,NULL,NULL,0,NULL);
CREATE TABLE event_counts (
	listener TEXT NOT NULL, 
	hour BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	count BIGINT NOT NULL, 
	PRIMARY KEY (listener, hour, kind)
)
 WITHOUT ROWID

;
INSERT INTO "event_counts" VALUES('api',-1,'arrived',2);
INSERT INTO "event_counts" VALUES('api',-1,'deleted',1);
INSERT INTO "event_counts" VALUES('api',-1,'updated',1);
INSERT INTO "event_counts" VALUES('api',494525,'arrived',2);
INSERT INTO "event_counts" VALUES('api',494526,'deleted',1);
INSERT INTO "event_counts" VALUES('api',494526,'updated',1);
INSERT INTO "event_counts" VALUES('orders',-1,'arrived',3);
INSERT INTO "event_counts" VALUES('orders',494525,'arrived',3);
INSERT INTO "event_counts" VALUES('reports',-1,'arrived',1);
INSERT INTO "event_counts" VALUES('reports',494526,'arrived',1);
INSERT INTO "event_counts" VALUES('scans',-1,'arrived',3);
INSERT INTO "event_counts" VALUES('scans',494525,'arrived',1);
INSERT INTO "event_counts" VALUES('scans',494526,'arrived',2);
INSERT INTO "event_counts" VALUES('shops',-1,'arrived',1);
INSERT INTO "event_counts" VALUES('shops',494525,'arrived',1);
CREATE TABLE events (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	listener TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	is_muted BOOLEAN NOT NULL, 
	source TEXT NOT NULL, 
	path TEXT NOT NULL, 
	size BIGINT NOT NULL, 
	modified_ns BIGINT NOT NULL, 
	version TEXT NOT NULL, 
	is_folder BOOLEAN NOT NULL, 
	captures JSON, 
	indicator JSON
);
INSERT INTO "events" VALUES(1,'b97be5e85044b8afd6ee42f576831d90','shops','arrived',1780290000.0,0,'file:///released/shops','HDR_0601.csv',4,1780289999000000000,'0-1780289999000000000-4',0,NULL,NULL);
INSERT INTO "events" VALUES(2,'70a34c00b066c07b994c4a334a2d25ad','scans','arrived',1780290000.0,0,'file:///released/scans','early.tif',4,1780289999000000000,'0-1780289999000000000-4',0,NULL,NULL);
INSERT INTO "events" VALUES(3,'6649681ffbe87a8a5ccbcbcad551ef0b','api','arrived',1780290000.0,0,'file:///released/api','gone.txt',4,1780289999000000000,'0-1780289999000000000-4',0,NULL,NULL);
INSERT INTO "events" VALUES(4,'d3ed7bb4d18b2a9f465a6129bd8f89be','api','arrived',1780290000.0,0,'file:///released/api','é.txt',4,1780289999000000000,'0-1780289999000000000-4',0,NULL,NULL);
INSERT INTO "events" VALUES(5,'a642a0db055ae20b2798c2723b48f7ab','orders','arrived',1780290000.0,0,'file:///released/orders','orders_0529.csv',4,1780289999000000000,'0-1780289999000000000-4',0,'{"day": "0529"}','["orders_0529.csv.ok", [0, 1780289999000000000, "0-1780289999000000000-0"]]');
INSERT INTO "events" VALUES(6,'8c99ebe471e1cb4cb445e81c95869145','orders','arrived',1780290000.0,0,'file:///released/orders','orders_0530.csv',3,1780289999000000000,'0-1780289999000000000-3',0,'{"day": "0530"}','["orders_0530.csv.ok", [0, 1780289999000000000, "0-1780289999000000000-0"]]');
INSERT INTO "events" VALUES(7,'8ad694ed1f8ab103ed22ba9abaf7a84c','orders','arrived',1780290000.0,0,'file:///released/orders','orders_0531.csv',3,1780289999000000000,'0-1780289999000000000-3',0,'{"day": "0531"}','["orders_0531.csv.ok", [0, 1780289999000000000, "0-1780289999000000000-0"]]');
INSERT INTO "events" VALUES(8,'29b1bec8e63f887c7cfba2d9f2097b79','api','deleted',1780294200.0,0,'file:///released/api','gone.txt',4,1780289999000000000,'0-1780289999000000000-4',0,NULL,NULL);
INSERT INTO "events" VALUES(9,'83199accadbae97ce2e5b5e8c6cb68d5','api','updated',1780294200.0,0,'file:///released/api','é.txt',6,1780290599000000000,'0-1780290599000000000-6',0,NULL,NULL);
INSERT INTO "events" VALUES(10,'32a013f50cece9ea4d5e3843a19078b3','reports','arrived',1780294200.0,0,'file:///released/reports','old.pdf',4,1780117200000000000,'0-1780117200000000000-4',0,NULL,NULL);
INSERT INTO "events" VALUES(11,'dc2efa0d50a46e072f7a71c8a085b877','scans','arrived',1780294200.0,0,'file:///released/scans','a.tif',5,1780294199000000000,'0-1780294199000000000-5',0,NULL,NULL);
INSERT INTO "events" VALUES(12,'5f1c523af61b86d716334b7e1c9d9286','scans','arrived',1780294200.0,0,'file:///released/scans','b.tif',6,1780294199000000000,'0-1780294199000000000-6',0,NULL,NULL);
CREATE TABLE expectations (
	scope TEXT NOT NULL, 
	about TEXT NOT NULL, 
	checked_until DOUBLE NOT NULL, 
	next_deadline DOUBLE, 
	warned_for DOUBLE, 
	PRIMARY KEY (scope, about)
);
INSERT INTO "expectations" VALUES('listener','shops',1780294200.0,1780380000.0,NULL);
CREATE TABLE filebell_version (
	version_num VARCHAR(32) NOT NULL, 
	PRIMARY KEY (version_num)
);
INSERT INTO "filebell_version" VALUES('0001');
CREATE TABLE flows (
	name TEXT NOT NULL, 
	is_paused BOOLEAN NOT NULL, 
	scheduled_until DOUBLE, 
	takes_files BOOLEAN, 
	started_at DOUBLE, 
	set_rules TEXT, 
	new_jobs BIGINT NOT NULL, 
	ready_jobs BIGINT NOT NULL, 
	running_jobs BIGINT NOT NULL, 
	succeeded_jobs BIGINT NOT NULL, 
	failed_jobs BIGINT NOT NULL, 
	cancelled_jobs BIGINT NOT NULL, 
	succeeded_ever BIGINT NOT NULL, 
	failed_ever BIGINT NOT NULL, 
	cancelled_ever BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "flows" VALUES('load',0,NULL,0,1780294200.0,NULL,0,0,0,1,1,1,1,2,1);
INSERT INTO "flows" VALUES('publish',0,NULL,0,1780294200.0,NULL,0,1,0,0,0,0,0,0,0);
INSERT INTO "flows" VALUES('book',0,NULL,0,1780294200.0,'{"required":{"header":{"pattern":["HDR_{day}.csv"],"regex":null,"path_regex":null},"lines":{"pattern":["LINES_{day}.csv"],"regex":null,"path_regex":null}},"optional":{},"linger":0.0,"timeout":null,"on_timeout":"alert","ignore_case":false}',1,0,0,0,0,0,0,0,0);
INSERT INTO "flows" VALUES('archive',0,NULL,1,1780294200.0,NULL,0,0,1,1,0,0,1,0,0);
INSERT INTO "flows" VALUES('mirror',0,NULL,0,1780294200.0,NULL,0,0,0,3,0,0,3,0,0);
CREATE TABLE job_files (
	job BIGINT NOT NULL, 
	position INTEGER NOT NULL, 
	member TEXT, 
	place JSON, 
	event_seq BIGINT NOT NULL, 
	event_id TEXT NOT NULL, 
	listener TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	source TEXT NOT NULL, 
	path TEXT NOT NULL, 
	size BIGINT NOT NULL, 
	modified_ns BIGINT NOT NULL, 
	version TEXT NOT NULL, 
	is_folder BOOLEAN NOT NULL, 
	captures JSON, 
	indicator JSON, 
	PRIMARY KEY (job, position)
)
 WITHOUT ROWID

;
INSERT INTO "job_files" VALUES(1,0,NULL,NULL,5,'a642a0db055ae20b2798c2723b48f7ab','orders','arrived',1780290000.0,'file:///released/orders','orders_0529.csv',4,1780289999000000000,'0-1780289999000000000-4',0,'{"day": "0529"}','["orders_0529.csv.ok", [0, 1780289999000000000, "0-1780289999000000000-0"]]');
INSERT INTO "job_files" VALUES(2,0,NULL,NULL,6,'8c99ebe471e1cb4cb445e81c95869145','orders','arrived',1780290000.0,'file:///released/orders','orders_0530.csv',3,1780289999000000000,'0-1780289999000000000-3',0,'{"day": "0530"}','["orders_0530.csv.ok", [0, 1780289999000000000, "0-1780289999000000000-0"]]');
INSERT INTO "job_files" VALUES(3,0,NULL,NULL,7,'8ad694ed1f8ab103ed22ba9abaf7a84c','orders','arrived',1780290000.0,'file:///released/orders','orders_0531.csv',3,1780289999000000000,'0-1780289999000000000-3',0,'{"day": "0531"}','["orders_0531.csv.ok", [0, 1780289999000000000, "0-1780289999000000000-0"]]');
INSERT INTO "job_files" VALUES(4,0,'header',NULL,1,'b97be5e85044b8afd6ee42f576831d90','shops','arrived',1780290000.0,'file:///released/shops','HDR_0601.csv',4,1780289999000000000,'0-1780289999000000000-4',0,'{"day": "0601"}',NULL);
INSERT INTO "job_files" VALUES(5,0,NULL,NULL,3,'6649681ffbe87a8a5ccbcbcad551ef0b','api','arrived',1780290000.0,'file:///released/api','gone.txt',4,1780289999000000000,'0-1780289999000000000-4',0,NULL,NULL);
INSERT INTO "job_files" VALUES(6,0,NULL,NULL,4,'d3ed7bb4d18b2a9f465a6129bd8f89be','api','arrived',1780290000.0,'file:///released/api','é.txt',4,1780289999000000000,'0-1780289999000000000-4',0,NULL,NULL);
INSERT INTO "job_files" VALUES(7,0,NULL,'["file:///released/done/early.tif", [4, 1780289999000000000, "0-1780289999000000000-4"]]',2,'70a34c00b066c07b994c4a334a2d25ad','scans','arrived',1780290000.0,'file:///released/scans','early.tif',4,1780289999000000000,'0-1780289999000000000-4',0,NULL,NULL);
INSERT INTO "job_files" VALUES(8,0,NULL,NULL,10,'32a013f50cece9ea4d5e3843a19078b3','reports','arrived',1780294200.0,'file:///released/reports','old.pdf',4,1780117200000000000,'0-1780117200000000000-4',0,NULL,NULL);
INSERT INTO "job_files" VALUES(9,0,NULL,NULL,9,'83199accadbae97ce2e5b5e8c6cb68d5','api','updated',1780294200.0,'file:///released/api','é.txt',6,1780290599000000000,'0-1780290599000000000-6',0,NULL,NULL);
INSERT INTO "job_files" VALUES(10,0,NULL,'["file:///released/processing/6a1d22381c33cd8291d7/a.tif", [5, 1780294199000000000, "0-1780294199000000000-5"]]',11,'dc2efa0d50a46e072f7a71c8a085b877','scans','arrived',1780294200.0,'file:///released/scans','a.tif',5,1780294199000000000,'0-1780294199000000000-5',0,NULL,NULL);
INSERT INTO "job_files" VALUES(10,1,NULL,'["file:///released/processing/6a1d22381c33cd8291d7/b.tif", [6, 1780294199000000000, "0-1780294199000000000-6"]]',12,'5f1c523af61b86d716334b7e1c9d9286','scans','arrived',1780294200.0,'file:///released/scans','b.tif',6,1780294199000000000,'0-1780294199000000000-6',0,NULL,NULL);
CREATE TABLE job_paths (
	url TEXT NOT NULL, 
	flow TEXT NOT NULL, 
	job BIGINT NOT NULL, 
	PRIMARY KEY (url, flow, job)
)
 WITHOUT ROWID

;
INSERT INTO "job_paths" VALUES('file:///released/reports/old.pdf','publish',8);
INSERT INTO "job_paths" VALUES('file:///released/scans/a.tif','archive',10);
INSERT INTO "job_paths" VALUES('file:///released/scans/b.tif','archive',10);
CREATE TABLE job_starts (
	flow TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	count INTEGER NOT NULL, 
	PRIMARY KEY (flow, time)
)
 WITHOUT ROWID

;
CREATE TABLE jobs (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	flow TEXT NOT NULL, 
	origin TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	label TEXT, 
	"key" TEXT, 
	status TEXT NOT NULL, 
	turn TEXT, 
	due DOUBLE, 
	owner TEXT, 
	attempt INTEGER NOT NULL, 
	crashes INTEGER NOT NULL, 
	is_cancel_requested BOOLEAN NOT NULL, 
	started DOUBLE, 
	finished DOUBLE, 
	progressed DOUBLE, 
	outcome TEXT, 
	error TEXT, 
	holds_files BOOLEAN NOT NULL, 
	is_stuck BOOLEAN NOT NULL, 
	params JSON, 
	memo JSON, 
	steps JSON, 
	CONSTRAINT jobs_id_unique UNIQUE (id)
);
INSERT INTO "jobs" VALUES(1,'6a1d11d01f1ecccddbdb','load','event',1780290000.0,NULL,NULL,'succeeded',NULL,NULL,NULL,1,0,0,1780290000.0,1780290000.0,1780290000.0,'succeeded',NULL,0,0,'{"day": "0529"}','{"output": []}','[{"name": "note", "type": "run", "status": "succeeded", "result": {"exit_code": 0, "stdout": "", "stderr": ""}, "error": null, "started": 1780290000.0, "finished": 1780290000.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}, {"name": "check", "type": "run", "status": "succeeded", "result": {"exit_code": 0, "stdout": "", "stderr": ""}, "error": null, "started": 1780290000.0, "finished": 1780290000.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}]');
INSERT INTO "jobs" VALUES(2,'6a1d11d0c32bb5aacb40','load','event',1780290000.0,NULL,NULL,'cancelled',NULL,NULL,NULL,1,0,0,1780290000.0,1780290000.0,1780290000.0,'cancelled','step check: grep exited with status 1',0,0,'{"day": "0530"}','{"output": []}','[{"name": "note", "type": "run", "status": "succeeded", "result": {"exit_code": 0, "stdout": "", "stderr": ""}, "error": null, "started": 1780290000.0, "finished": 1780290000.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}, {"name": "check", "type": "run", "status": "failed", "result": {"exit_code": 1, "stdout": "", "stderr": ""}, "error": "grep exited with status 1", "started": 1780290000.0, "finished": 1780290000.0, "attempts": 1, "is_done": false, "failures": 1, "outages": 0, "wrote_output": false, "memo": {}}]');
INSERT INTO "jobs" VALUES(3,'6a1d11d00ab41d713582','load','event',1780290000.0,NULL,NULL,'failed',NULL,NULL,NULL,1,0,0,1780290000.0,1780290000.0,1780290000.0,'failed','step check: grep exited with status 1',0,0,'{"day": "0531"}','{"output": []}','[{"name": "note", "type": "run", "status": "succeeded", "result": {"exit_code": 0, "stdout": "", "stderr": ""}, "error": null, "started": 1780290000.0, "finished": 1780290000.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}, {"name": "check", "type": "run", "status": "failed", "result": {"exit_code": 1, "stdout": "", "stderr": ""}, "error": "grep exited with status 1", "started": 1780290000.0, "finished": 1780290000.0, "attempts": 1, "is_done": false, "failures": 1, "outages": 0, "wrote_output": false, "memo": {}}]');
INSERT INTO "jobs" VALUES(4,'6a1d11d06930351ae52b','book','event',1780290000.0,NULL,'{"day": "0601"}','new','gathering',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,'{"members": ["header", "lines"], "missing": ["lines"]}',NULL);
INSERT INTO "jobs" VALUES(5,'6a1d11d0ce1ef4b5b304','mirror','event',1780290000.0,NULL,NULL,'succeeded',NULL,NULL,NULL,1,0,0,1780290000.0,1780290000.0,1780290000.0,'succeeded',NULL,0,0,NULL,NULL,'[{"name": "copy", "type": "copy", "status": "succeeded", "result": {"copied": ["file:///released/copies/gone.txt"], "skipped": []}, "error": null, "started": 1780290000.0, "finished": 1780290000.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}]');
INSERT INTO "jobs" VALUES(6,'6a1d11d0a7627ed34d69','mirror','event',1780290000.0,NULL,NULL,'succeeded',NULL,NULL,NULL,1,0,0,1780290000.0,1780290000.0,1780290000.0,'succeeded',NULL,0,0,NULL,NULL,'[{"name": "copy", "type": "copy", "status": "succeeded", "result": {"copied": ["file:///released/copies/\u00e9.txt"], "skipped": []}, "error": null, "started": 1780290000.0, "finished": 1780290000.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}]');
INSERT INTO "jobs" VALUES(7,'6a1d11d0773e4e0e90ec','archive','event',1780290000.0,NULL,NULL,'succeeded',NULL,NULL,NULL,1,0,0,1780290000.0,1780290000.0,1780290000.0,'succeeded',NULL,0,0,NULL,'{"output": []}','[{"name": "run", "type": "run", "status": "succeeded", "result": {"exit_code": 0, "stdout": "", "stderr": ""}, "error": null, "started": 1780290000.0, "finished": 1780290000.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}]');
INSERT INTO "jobs" VALUES(8,'6a1d22388a288b8cc992','publish','event',1780294200.0,NULL,NULL,'ready','later',1780294800.0,NULL,1,0,0,1780294200.0,NULL,1780294200.0,NULL,'step gate: test exited with status 1',0,0,NULL,'{"output": []}','[{"name": "note", "type": "run", "status": "succeeded", "result": {"exit_code": 0, "stdout": "", "stderr": ""}, "error": null, "started": 1780294200.0, "finished": 1780294200.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}, {"name": "gate", "type": "run", "status": "failed", "result": {"exit_code": 1, "stdout": "", "stderr": ""}, "error": "test exited with status 1", "started": 1780294200.0, "finished": 1780294200.0, "attempts": 1, "is_done": false, "failures": 1, "outages": 0, "wrote_output": false, "memo": {}}]');
INSERT INTO "jobs" VALUES(9,'6a1d2238e0f9ac43b828','mirror','event',1780294200.0,NULL,NULL,'succeeded',NULL,NULL,NULL,1,0,0,1780294200.0,1780294200.0,1780294200.0,'succeeded',NULL,0,0,NULL,NULL,'[{"name": "copy", "type": "copy", "status": "succeeded", "result": {"copied": ["file:///released/copies/\u00e9.txt"], "skipped": []}, "error": null, "started": 1780294200.0, "finished": 1780294200.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}]');
INSERT INTO "jobs" VALUES(10,'6a1d22381c33cd8291d7','archive','event',1780294200.0,NULL,NULL,'running','active',NULL,'5994ecffdc67',1,0,0,1780294200.0,NULL,1780294200.0,'succeeded',NULL,1,0,NULL,'{"cargo": {"parcels": [[0, "a.tif", "file", "processing", "file:///released/processing/6a1d22381c33cd8291d7/a.tif", [5, 1780294199000000000, "0-1780294199000000000-5"], "done", "file:///released/done/a.tif", false], [1, "b.tif", "file", "processing", "file:///released/processing/6a1d22381c33cd8291d7/b.tif", [6, 1780294199000000000, "0-1780294199000000000-6"], "done", "file:///released/done/b.tif", false]], "notes": {"has_released": true, "ended": 1780294200.0}}, "output": []}','[{"name": "run", "type": "run", "status": "succeeded", "result": {"exit_code": 0, "stdout": "", "stderr": ""}, "error": null, "started": 1780294200.0, "finished": 1780294200.0, "attempts": 1, "is_done": true, "failures": 0, "outages": 0, "wrote_output": false, "memo": {}}]');
CREATE TABLE listeners (
	name TEXT NOT NULL, 
	location TEXT NOT NULL, 
	owner TEXT, 
	is_paused BOOLEAN NOT NULL, 
	met_at DOUBLE, 
	failed_at DOUBLE, 
	stopped_at DOUBLE, 
	last_scan DOUBLE, 
	last_good_scan DOUBLE, 
	next_scan DOUBLE, 
	scan_seconds DOUBLE, 
	file_count BIGINT, 
	failures INTEGER NOT NULL, 
	error TEXT, 
	unreadable JSON, 
	failed_scans BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "listeners" VALUES('orders','file:///released/orders',NULL,0,NULL,NULL,1780294200.0,1780294200.0,1780294200.0,NULL,0.0,7,0,NULL,NULL,0);
INSERT INTO "listeners" VALUES('reports','file:///released/reports',NULL,0,NULL,NULL,1780294200.0,1780294200.0,1780294200.0,NULL,0.0,2,0,NULL,NULL,0);
INSERT INTO "listeners" VALUES('shops','file:///released/shops',NULL,0,NULL,NULL,1780294200.0,1780294200.0,1780294200.0,NULL,0.0,1,0,NULL,NULL,0);
INSERT INTO "listeners" VALUES('scans','file:///released/scans',NULL,0,NULL,NULL,1780294200.0,1780294200.0,1780294200.0,NULL,0.0,2,0,NULL,NULL,0);
INSERT INTO "listeners" VALUES('api','file:///released/api',NULL,0,NULL,NULL,1780294200.0,1780294200.0,1780294200.0,NULL,0.0,1,0,NULL,NULL,0);
CREATE TABLE nodes (
	id TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	labels JSON NOT NULL, 
	started DOUBLE NOT NULL, 
	heartbeat DOUBLE NOT NULL, 
	lease DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "nodes" VALUES('5994ecffdc67','node-1',1,'[]',1780294200.0,1780294200.0,0.0);
CREATE TABLE offers (
	node TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	definition TEXT NOT NULL, 
	max_jobs INTEGER, 
	PRIMARY KEY (node, kind, name)
)
 WITHOUT ROWID

;
CREATE TABLE owed_paths (
	flow TEXT NOT NULL, 
	listener TEXT NOT NULL, 
	path TEXT NOT NULL, 
	PRIMARY KEY (flow, listener, path)
)
 WITHOUT ROWID

;
CREATE TABLE pages (
	snapshot BIGINT NOT NULL, 
	digest BIGINT NOT NULL, 
	is_intact BOOLEAN NOT NULL, 
	PRIMARY KEY (snapshot, digest)
)
 WITHOUT ROWID

;
INSERT INTO "pages" VALUES(1,966166579162345234,1);
INSERT INTO "pages" VALUES(2,6116994015890615287,1);
INSERT INTO "pages" VALUES(3,6913218310543788873,1);
INSERT INTO "pages" VALUES(4,2913534301386854611,1);
INSERT INTO "pages" VALUES(5,2366858375049579454,1);
CREATE TABLE placed_files (
	flow TEXT NOT NULL, 
	url TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	size BIGINT NOT NULL, 
	modified_ns BIGINT NOT NULL, 
	version TEXT NOT NULL, 
	PRIMARY KEY (flow, url)
)
 WITHOUT ROWID

;
INSERT INTO "placed_files" VALUES('archive','file:///released/done/early.tif',1780290000.0,4,1780289999000000000,'0-1780289999000000000-4');
CREATE TABLE pruned_events (
	listener TEXT NOT NULL, 
	seq BIGINT NOT NULL, 
	PRIMARY KEY (listener)
);
CREATE TABLE receipts (
	session TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	time DOUBLE NOT NULL, 
	PRIMARY KEY (session)
);
CREATE TABLE recipients (
	id TEXT NOT NULL, 
	owner TEXT, 
	failures INTEGER NOT NULL, 
	error TEXT, 
	retry_at DOUBLE NOT NULL, 
	rested_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "recipients" VALUES('d360b07cc87208515fddfe0a5f57f94b',NULL,1,'cannot send to the mailbox at example.com: SMTPDataError: (451, ''try again later'')',1780294202.0,1780290630.0);
CREATE TABLE scan_requests (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	listener TEXT NOT NULL, 
	paths JSON
);
CREATE TABLE snapshots (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	listener TEXT NOT NULL, 
	location TEXT NOT NULL, 
	selection JSON, 
	baseline_since DOUBLE, 
	memo JSON, 
	CONSTRAINT snapshots_listener_location_unique UNIQUE (listener, location)
);
INSERT INTO "snapshots" VALUES(1,'orders','file:///released/orders','{"rules": {"pattern": ["orders_{day}.csv"], "indicator": "{name}.ok"}, "hidden": []}',NULL,'{"anchor": "/", "mounts": []}');
INSERT INTO "snapshots" VALUES(2,'reports','file:///released/reports','{"rules": {}, "hidden": []}',NULL,'{"anchor": "/", "mounts": []}');
INSERT INTO "snapshots" VALUES(3,'shops','file:///released/shops','{"rules": {}, "hidden": []}',NULL,'{"anchor": "/", "mounts": []}');
INSERT INTO "snapshots" VALUES(4,'scans','file:///released/scans','{"rules": {}, "hidden": [".failed"]}',NULL,'{"anchor": "/", "mounts": []}');
INSERT INTO "snapshots" VALUES(5,'api','file:///released/api','{"rules": {}, "hidden": []}',NULL,'{"anchor": "/", "mounts": []}');
CREATE TABLE subscriptions (
	subscriber TEXT NOT NULL, 
	listener TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	PRIMARY KEY (subscriber, listener)
);
INSERT INTO "subscriptions" VALUES('flow:load','orders',7);
INSERT INTO "subscriptions" VALUES('flow:publish','reports',10);
INSERT INTO "subscriptions" VALUES('flow:book','shops',1);
INSERT INTO "subscriptions" VALUES('flow:archive','scans',12);
INSERT INTO "subscriptions" VALUES('flow:mirror','api',9);
CREATE TABLE takings (
	snapshot BIGINT NOT NULL, 
	path TEXT NOT NULL, 
	taker TEXT NOT NULL, 
	outcome TEXT, 
	stale_version TEXT, 
	PRIMARY KEY (snapshot, path, taker)
)
 WITHOUT ROWID

;
INSERT INTO "takings" VALUES(4,'a.tif','6a1d22381c33cd8291d7','taken',NULL);
INSERT INTO "takings" VALUES(4,'b.tif','6a1d22381c33cd8291d7','taken',NULL);
CREATE TABLE topics (
	name TEXT NOT NULL, 
	count BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "topics" VALUES('definitions',2);
INSERT INTO "topics" VALUES('nodes',7);
INSERT INTO "topics" VALUES('new jobs:book',2);
INSERT INTO "topics" VALUES('events',4);
INSERT INTO "topics" VALUES('events:api',2);
INSERT INTO "topics" VALUES('events:scans',2);
INSERT INTO "topics" VALUES('events:shops',1);
INSERT INTO "topics" VALUES('listeners',11);
INSERT INTO "topics" VALUES('events:orders',1);
INSERT INTO "topics" VALUES('jobs',31);
INSERT INTO "topics" VALUES('jobs:book',1);
INSERT INTO "topics" VALUES('jobs:load',15);
INSERT INTO "topics" VALUES('jobs:mirror',10);
INSERT INTO "topics" VALUES('jobs:archive',7);
INSERT INTO "topics" VALUES('new jobs:archive',1);
INSERT INTO "topics" VALUES('takings',3);
INSERT INTO "topics" VALUES('alerts',5);
INSERT INTO "topics" VALUES('deliveries',3);
INSERT INTO "topics" VALUES('events:reports',1);
INSERT INTO "topics" VALUES('jobs:publish',6);
CREATE INDEX alerts_open_by_id ON alerts (id) WHERE resolved_at IS NULL;
CREATE INDEX alerts_unrouted ON alerts (about, id) WHERE is_routed IS false;
CREATE INDEX alerts_by_about ON alerts (about, id);
CREATE INDEX alerts_resolved ON alerts (resolved_at) WHERE resolved_at IS NOT NULL;
CREATE UNIQUE INDEX alerts_open ON alerts (about, kind, "key") WHERE resolved_at IS NULL;
CREATE INDEX deliveries_owed ON deliveries (recipient, alert) WHERE told < owed;
CREATE INDEX deadlines_by_due ON deadlines (due);
CREATE INDEX jobs_by_creation ON jobs (created);
CREATE INDEX jobs_by_flow_status ON jobs (flow, status, seq);
CREATE INDEX jobs_by_status ON jobs (status, seq);
CREATE INDEX jobs_by_turn ON jobs (flow, turn, seq) WHERE turn IS NOT NULL;
CREATE INDEX jobs_by_due ON jobs (flow, turn, due) WHERE due IS NOT NULL;
CREATE INDEX jobs_by_end ON jobs (flow, finished) WHERE finished IS NOT NULL;
CREATE INDEX jobs_by_flow ON jobs (flow, seq);
CREATE INDEX jobs_by_key ON jobs (flow, "key", turn) WHERE "key" IS NOT NULL;
CREATE INDEX job_files_by_path ON job_files (listener, path, job);
CREATE INDEX job_paths_by_job ON job_paths (job);
CREATE INDEX placed_files_by_time ON placed_files (flow, time);
CREATE INDEX scan_requests_by_listener ON scan_requests (listener);
CREATE INDEX entries_by_page ON entries (snapshot, page, path);
CREATE INDEX entries_by_gate ON entries (snapshot, gate, is_indicator) WHERE gate IS NOT NULL;
CREATE INDEX entries_held ON entries (snapshot, modified_ns, path) WHERE hold IS NOT NULL;
CREATE INDEX entries_by_due ON entries (snapshot, due) WHERE due IS NOT NULL;
CREATE INDEX events_by_listener ON events (listener, seq);
CREATE INDEX events_by_time ON events (time, seq);
CREATE INDEX events_by_path ON events (listener, path);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('snapshots',5);
INSERT INTO "sqlite_sequence" VALUES('events',12);
INSERT INTO "sqlite_sequence" VALUES('jobs',10);
INSERT INTO "sqlite_sequence" VALUES('alerts',4);
COMMIT;
